// Browsing records, and the page of dead letters.
import {badge, count, empty, form, get, h, input, link, select, size, table, time} from './ui.js';

export function content(field) {
  if (field.kind === 'null') return h('i.dim', 'null');
  return field.kind === 'binary' ? h('code.dim', `0x${field.text}`) : h('code', field.text.slice(0, 400));
}

export function detail(record, ...before) {
  const full = field => field.kind === 'null' ? content(field) : [
    h('pre', field.indented ?? field.text), field.cut && h('span.warn', `Only the start of ${size(field.bytes)} is shown.`)];
  const entry = (name, field) => [h('dt', name, field.kind === 'schema' && [' ', badge('by schema')]), h('dd', full(field))];
  return h('dl', before, entry('Key', record.key), entry('Value', record.value), record.headers.map(header => entry(`Header ${header.name ?? ''}`, header)));
}

// browser is a search form over what the search found. A failed search keeps the form, to be corrected.
export async function browser(page, kept, params, first, search, draw) {
  const from = select('Show', 'from', params.from, [['', 'Newest'], ['oldest', 'Oldest'], ['offset', 'From an offset'], ['time', 'From a time']]);
  const at = input('Starting at', 'at', params.at);
  from.onchange = () => {
    const hint = {offset: '1200', time: '2026-03-01 14:30, or 15m'}[from.lastChild.value];
    at.hidden = at.lastChild.disabled = !hint;
    at.lastChild.placeholder = hint ?? '';
  };
  from.onchange();
  const found = await search.catch(error => ({error}));
  return [
    form(page, kept, [first, from, at, input('Containing', 'contains', params.contains, 'text in a key, value or header')], 'Search'),
    found.error ? h('div.notice', found.error.message) : draw(found.records),
    found.cut && h('p.warn', 'The search ran out of time before it had read everything. Narrow it to a partition, an offset or a time.'),
    found.full && h('p.dim', `These are ${count(found.records.length)} of more. Start from an offset or a time to see others.`),
  ];
}

export async function letters(params, about) {
  const apps = await get('apps'), app = params.app ?? about.app ?? apps[0];
  if (!app) return [h('h1', 'Dead letters'), empty('No pipeline or connector has run on this cluster.')];
  const source = l => l.topic && [link('topic', l.topic), l.offset >= 0 && h('span.dim', ` partition ${l.partition}, offset ${count(l.offset)}`)];
  const chosen = select('Application', 'app', app, apps.map(name => [name, name]));
  return [
    h('h1', 'Dead letters'),
    await browser('letters', {}, params, chosen, get('letters', {...params, app}), found => [table([
      ['Number', l => l.number, 'tight'], ['Time', l => time(l.at), 'tight'], ['From', source, 'tight'], ['Step', l => l.step, 'tight'],
      ['Cause', l => h('div.clip', l.resent && [badge('sent again', 'good'), ' '], l.cause), 'wide'], ['Value', l => h('div.clip', content(l.value)), 'wide'],
    ], found, 'No dead letter is found.', l => detail(l, h('dt', 'Cause'), h('dd', h('pre', l.cause)))),
    found.length > 0 && h('p.dim', 'Once the cause is mended, ', h('code', `millrace app resend ${app}`), ' sends them again.')]),
  ];
}
