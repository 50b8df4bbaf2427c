// What the pages are built from. Text only ever enters the document as text nodes.

export function h(spec, ...children) {
  const [tag, ...classes] = spec.split('.');
  const isSVG = ['svg', 'path', 'rect', 'text', 'marker'].includes(tag);
  const node = isSVG ? document.createElementNS('http://www.w3.org/2000/svg', tag) : document.createElement(tag);
  node.classList.add(...classes.filter(Boolean));
  if (children[0]?.constructor === Object) {
    for (const [name, value] of Object.entries(children.shift())) {
      if (typeof value === 'function') node[name] = value;
      else if (name === 'style') Object.assign(node.style, value);
      else if (value !== false && value != null) node.setAttribute(name, value);
    }
  }
  node.append(...present(children));
  return node;
}

export const present = nodes => [nodes].flat(Infinity).filter(node => node != null && node !== false);

export async function get(path, params = {}, reviver) {
  const reply = await fetch(`${path.startsWith('../') ? '' : 'api/'}${path}?${new URLSearchParams(params)}`);
  const isJSON = reply.headers.get('Content-Type')?.includes('json');
  if (reply.ok) return JSON.parse(await reply.text(), reviver);
  throw new Error(isJSON ? (await reply.json()).error : await reply.text());
}

export const href = (page, params) => `#/${page}${params ? `?${new URLSearchParams(params)}` : ''}`;
export const link = (page, name) => h('a', {href: href(page, {name})}, name);
export const badge = (text, tone = 'dim') => h(`span.badge.${tone}`, text);
export const empty = text => h('div.card.empty', text);
export const figures = pairs => h('div.figures', Object.entries(pairs).map(([name, value]) => h('div.card', name, h('b', value))));

// A column is [heading, cell, class]. With detail, a click on a row opens it.
export function table(columns, rows, none, detail) {
  if (!rows?.length) return empty(none);
  const toggle = (tr, row) => {
    if (tr.nextSibling?.classList.contains('detail')) tr.nextSibling.remove();
    else tr.after(h('tr.detail', h('td', {colspan: columns.length}, detail(row))));
  };
  const opens = row => ({
    tabindex: 0,
    onclick: event => { if (!event.target.closest('a')) toggle(event.currentTarget, row); },
    onkeydown: event => { if (event.key === 'Enter') toggle(event.currentTarget, row); },
  });
  return h('div.card', h('table',
    h('thead', h('tr', columns.map(([heading, , kind = '']) => h(`th.${kind}`, heading)))),
    h('tbody', rows.map(row => h(detail ? 'tr.opens' : 'tr', detail ? opens(row) : {},
      columns.map(([, cell, kind = '']) => h(`td.${kind}`, cell(row))))))));
}

// A form keeps its values in the address, so that a view can be passed on.
export function form(page, kept, fields, button) {
  const submit = event => {
    event.preventDefault();
    const target = href(page, {...kept, ...Object.fromEntries([...new FormData(node)].filter(([, value]) => value))});
    if (location.hash === target) dispatchEvent(new HashChangeEvent('hashchange'));
    else location.hash = target;
  };
  const node = h('form', {onsubmit: submit, onchange: button ? null : submit}, fields, button && h('button', button));
  return node;
}

export const input = (label, name, value, placeholder) => h('label', label, h('input', {name, value, placeholder, spellcheck: 'false'}));

export function select(label, name, chosen, options) {
  return h('label', label, h('select', {name}, options.map(([value, text]) => h('option', {value, selected: `${value}` === `${chosen}`}, text))));
}

export const count = n => n.toLocaleString('en');
export const plural = (n, noun) => `${count(n)} ${noun}${n === 1 ? '' : 's'}`;
export const short = n => n.toLocaleString('en', {notation: 'compact', maximumSignificantDigits: 3});

export function size(bytes) {
  const power = Math.min(Math.floor(Math.log2(bytes || 1) / 10), 4);
  return `${(bytes / 1024 ** power).toFixed(power ? 1 : 0)} ${['B', 'KiB', 'MiB', 'GiB', 'TiB'][power]}`;
}

export function period(millis) {
  const [unit, length] = [['d', 864e5], ['h', 36e5], ['min', 6e4]].find(([, length]) => millis >= 2 * length) ?? ['s', 1e3];
  return `${count(Math.round(millis / length))} ${unit}`;
}

// time takes milliseconds or Go's form, and gives UTC. Go's zero time gives nothing.
export function time(value) {
  const date = new Date(value);
  return date.getUTCFullYear() > 1 ? date.toISOString().slice(0, -5).replace('T', ' ') : '';
}
