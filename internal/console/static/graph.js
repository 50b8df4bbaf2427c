// Lays a topology out: pieces from left to right, and each piece's steps downwards.
import {h} from './ui.js';

const width = 260, height = 50, gapX = 20, gapY = 20, pad = 14, title = 14, between = 56;

function layOut(steps) {
  const places = new Map(), boxes = [];
  let left = pad;
  for (const [piece, own] of Map.groupBy(steps, step => step.Piece)) {
    const feeds = step => (step.Inputs ?? []).filter(id => own.some(other => other.ID === id) && !step.Source);
    const rows = new Map(), taken = new Set();
    for (const step of own) rows.set(step.ID, Math.max(-1, ...feeds(step).map(id => rows.get(id))) + 1);
    for (const step of own.toReversed()) { // a side input sits just above where it joins
      const readers = own.filter(other => feeds(other).includes(step.ID));
      if (readers.length) rows.set(step.ID, Math.min(...readers.map(other => rows.get(other.ID))) - 1);
    }
    let columns = 1;
    const sources = own.filter(step => step.Source).sort((a, b) => !a.Inputs - !b.Inputs); // nearest to what writes them
    for (const step of own) {
      const row = rows.get(step.ID), above = feeds(step).map(id => places.get(id));
      let column = above.length ? Math.min(...above.map(place => place.column)) : Math.max(sources.indexOf(step), 0);
      while (taken.has(`${row} ${column}`)) column++;
      const last = Math.max(row + 1, ...own.filter(other => feeds(other).includes(step.ID)).map(other => rows.get(other.ID)));
      for (let r = row; r < last; r++) taken.add(`${r} ${column + (r > row ? 1 : 0)}`);
      columns = Math.max(columns, column + 1);
      places.set(step.ID, {piece, row, column, x: left + pad + column * (width + gapX), y: 2 * pad + title + row * (height + gapY)});
    }
    const box = {piece, x: left, y: pad, width: columns * (width + gapX) - gapX + 2 * pad};
    box.height = (Math.max(...rows.values()) + 1) * (height + gapY) - gapY + 2 * pad + title;
    boxes.push(box);
    left += box.width + between;
  }
  return {places, boxes, width: left - between + pad, height: Math.max(...boxes.map(box => box.height)) + 2 * pad};
}

function edge(from, to, across) {
  if (across) {
    const turn = to.x - to.column * (width + gapX) - pad - between / 2;
    const arrive = to.column ? `V${to.y - gapY / 4}H${to.x - gapX / 2}V${to.y + height / 2}` : `V${to.y + height / 2}`;
    return `M${from.x + width} ${from.y + height / 2}H${turn}${arrive}H${to.x - 2}`;
  }
  const x1 = from.x + width / 2, y1 = from.y + height, x2 = to.x + width / 2, y2 = to.y - 2;
  if (to.row - from.row > 1 && from.column === to.column) { // around the steps between
    return `M${from.x + width} ${y1 - 10}h${gapX / 2}V${to.y + 10}h${2 - gapX / 2}`;
  }
  return `M${x1} ${y1}V${y2 - gapY / 2 - 1}H${x2}V${y2}`;
}

// graph draws the steps, each as card gives it, in boxes that caption names.
export function graph(steps, card, caption) {
  const layout = layOut(steps);
  const edges = steps.flatMap(step => (step.Inputs ?? []).map(id => {
    const from = layout.places.get(id), to = layout.places.get(step.ID), across = from.piece !== to.piece || step.Source;
    return h(`path.${across ? 'across' : ''}`, {d: edge(from, to, across), 'marker-end': 'url(#arrow)'});
  }));
  const cards = steps.map(step => {
    const node = card(step), {x, y} = layout.places.get(step.ID);
    Object.assign(node.style, {left: `${x}px`, top: `${y}px`, width: `${width}px`, height: `${height}px`});
    return node;
  });
  return h('div.card', h('div.graph', {style: {width: `${layout.width}px`, height: `${layout.height}px`}},
    h('svg', {width: layout.width, height: layout.height, 'aria-hidden': 'true'},
      h('marker', {id: 'arrow', viewBox: '0 0 6 6', refX: 5, refY: 3, markerWidth: 5, markerHeight: 5, orient: 'auto'}, h('path', {d: 'M0 0L6 3L0 6z'})),
      layout.boxes.map(({piece, ...box}) => [h('rect', {...box, rx: 8}), h('text', {x: box.x + pad, y: box.y + 18}, caption(piece))]),
      edges),
    cards));
}
