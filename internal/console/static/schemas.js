// Subjects, and the differences between their versions.
import {badge, empty, form, get, h, link, select, table} from './ui.js';

export async function schemas(_, about) {
  if (!about.registry) return [h('h1', 'Schemas'), empty(['There is no schema registry. Name one with ', h('code', '--registry'), '.'])];
  return [h('h1', 'Schemas'), table([
    ['Subject', v => link('subject', v.subject)], ['Type', v => badge(v.type)], ['Latest version', v => v.version, 'number'], ['Id', v => v.id, 'number'],
  ], await get('subjects'), 'No schema is registered yet.')];
}

// Beyond this many pairs of lines, a changed stretch shows as replaced whole.
const maxPairs = 16e6;

// diff returns [sign, line] for the lines of both texts, by their longest common subsequence.
function diff(before, after) {
  const a = before.split('\n'), b = after.split('\n'), head = [], tail = [];
  const same = (x, y) => x.replace(/,$/, '') === y.replace(/,$/, '');
  while (head.length < Math.min(a.length, b.length) && same(a[head.length], b[head.length])) head.push([' ', b[head.length]]);
  a.splice(0, head.length);
  b.splice(0, head.length);
  while (a.length && b.length && same(a.at(-1), b.at(-1))) tail.push([' ', (a.pop(), b.pop())]);
  const common = a.length * b.length <= maxPairs && Array.from({length: a.length + 1}, () => new Uint16Array(b.length + 1));
  for (let i = a.length - 1; common && i >= 0; i--) {
    for (let j = b.length - 1; j >= 0; j--) common[i][j] = same(a[i], b[j]) ? common[i + 1][j + 1] + 1 : Math.max(common[i + 1][j], common[i][j + 1]);
  }
  for (let i = 0, j = 0; i < a.length || j < b.length;) {
    if (i < a.length && j < b.length && same(a[i], b[j])) head.push([' ', b[(i++, j++)]]);
    else if (j === b.length || i < a.length && (!common || common[i + 1][j] >= common[i][j + 1])) head.push(['-', a[i++]]);
    else head.push(['+', b[j++]]);
  }
  return head.concat(tail.reverse());
}

// A small object, such as a field, reads best on one line, and then changes as one.
const compact = text => text.replace(/\[\n[^[\]{}]*\]/g, flatten).replace(/(?<=\n +)\{\n[^{}]{0,300}\}/g, flatten);
const flatten = part => part.replace(/,\n */g, ', ').replace(/\n */g, '');

export async function subject({name, version, against}) {
  const {versions, compatibility} = await get('subject', {name});
  const find = number => versions.find(v => `${v.version}` === number);
  const shown = find(version) ?? versions.at(-1), base = against === 'none' ? null : find(against) ?? versions[versions.indexOf(shown) - 1];
  const options = versions.map(v => [v.version, `${v.version} (id ${v.id})`]);
  const text = v => v.type === 'PROTOBUF' ? v.text : compact(v.text);
  return [
    h('h1', name, badge(shown.type), compatibility && badge(compatibility)),
    form('subject', {name}, [
      select('Version', 'version', shown.version, options),
      select('Compared with', 'against', base?.version, [['none', 'Nothing'], ...options]),
    ]),
    h('div.card', h('pre.diff', diff(text(base ?? shown), text(shown)).map(([sign, line]) => h({'+': 'ins', '-': 'del'}[sign] ?? 'span', `${sign} ${line}`)))),
    shown.references && [h('h2', 'References'), table([
      ['Name', r => r.name], ['Subject', r => link('subject', r.subject)], ['Version', r => r.version, 'number'],
    ], shown.references)],
  ];
}
