// The state browser, over the pipeline's queries.
import {empty, form, get, h, href, input, select, table, time} from './ui.js';

// Numbers keep their digits, where the browser can tell them.
const exact = (_, value, context) => typeof value === 'number' && context ? JSON.rawJSON(context.source) : value;
const keyText = key => typeof key === 'string' ? key : JSON.stringify(key);
const value = ['Value', entry => h('div.clip', h('code', JSON.stringify(entry.value).slice(0, 400))), 'wide'];
const detail = entry => h('pre', JSON.stringify(entry.value, null, 2));

function entries(found, params) {
  const rows = found.entries ?? [found];
  return [
    table([['Key', entry => h('div.short.clip', h('code', keyText(entry.key))), 'tight'], value, ['Event time', entry => time(entry.time), 'tight']],
      rows, 'No key is found.', detail),
    found.more && h('p', h('a', {href: href('state', {...params, after: keyText(rows.at(-1).key)})}, 'Next page')),
  ];
}

const windows = found => table([['From', w => time(w.start), 'tight'], ['Until', w => time(w.end), 'tight'], value],
  found.windows, 'This key has no open window.', detail);

export async function state(params) {
  const {stores} = await get('../state/');
  if (!stores.length) return [h('h1', 'State'), empty('This pipeline keeps no state that can be read by key.')];
  const store = stores.find(s => s.name === params.store) ?? stores[0], {key, prefix, after} = params;
  const chosen = select('Store', 'store', store.name, stores.map(s => [s.name, `${s.name} (${s.kind})`]));
  chosen.onchange = () => { location.hash = href('state', {store: chosen.lastChild.value}); };
  const query = key ? {key} : {...prefix && {prefix}, ...after && {after}};
  const shown = store.windowed && !key ? empty('Windows are read for one key at a time. Give a key.') :
    await get(`../state/${encodeURIComponent(store.name)}`, query, exact)
      .then(found => found.windows ? windows(found) : entries(found, {...params, store: store.name}), error => h('div.notice', error.message));
  return [
    h('h1', 'State'),
    form('state', {}, [chosen, input('Key', 'key', key, 'text, or JSON for other types'), !store.windowed && input('Or keys that start with', 'prefix', prefix)], 'Look up'),
    shown,
    h('p.dim', 'This is committed state, from whichever instance owns each key.'),
  ];
}
