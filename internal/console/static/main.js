// Picks the page that the address names, and keeps it up to date while it is in view.
import {get, h, href, present} from './ui.js';
import {pipeline, tasks} from './pipeline.js';
import {group, groups, topic, topics} from './cluster.js';
import {letters} from './records.js';
import {state} from './state.js';
import {schemas, subject} from './schemas.js';

// A page is [its tab, what draws it, milliseconds until it is drawn again].
const pages = {
  pipeline: ['Pipeline', pipeline, 1000],
  tasks: ['Tasks', tasks, 2000],
  state: ['State', state],
  letters: ['Dead letters', letters],
  topics: ['Topics', topics, 5000],
  topic: ['Topics', topic],
  groups: ['Groups', groups, 5000],
  group: ['Groups', group, 2000],
  schemas: ['Schemas', schemas],
  subject: ['Schemas', subject],
};

const main = document.querySelector('main');
const trouble = document.querySelector('#trouble');
const about = await get('about');
const tabs = [...(about.app ? ['pipeline', 'tasks', 'state'] : []), 'topics', 'groups', 'letters', 'schemas'];
let visit = 0;

async function show() {
  const [, named, query] = location.hash.match(/^#\/(\w+)\??(.*)/) ?? [];
  const name = Object.hasOwn(pages, named) ? named : tabs[0];
  const [tab, draw, period] = pages[name];
  const params = Object.fromEntries(new URLSearchParams(query));
  document.title = `${params.name ?? tab} · ${about.app ?? 'Millrace'}`;
  document.querySelector('nav').replaceChildren(...tabs.map(page =>
    h('a', {href: href(page), 'aria-current': pages[page][0] === tab && 'page'}, pages[page][0])));
  main.replaceChildren(h('p.dim', 'Loading…'));
  delete main.dataset.page;
  for (const own = ++visit; own === visit;) {
    if (!main.dataset.page || !document.hidden && getSelection().isCollapsed) {
      const drawn = await draw(params, about).catch(error => error);
      if (own !== visit) return;
      place(drawn);
      main.dataset.page = name;
    }
    if (!period) return;
    await new Promise(resume => setTimeout(resume, period));
  }
}

// After a failure the last good figures stay, under the cause.
function place(drawn) {
  trouble.hidden = !(drawn instanceof Error);
  if (trouble.hidden) {
    const scrolled = [...main.querySelectorAll('.card')].map(card => card.scrollLeft);
    main.replaceChildren(...present(drawn));
    main.querySelectorAll('.card').forEach((card, i) => { if (scrolled[i]) card.scrollLeft = scrolled[i]; });
  } else {
    trouble.textContent = drawn.message === 'Failed to fetch' ? 'The server does not answer; what is shown is out of date.' : drawn.message;
    if (!main.dataset.page) main.replaceChildren();
  }
}

document.querySelector('#where').textContent = `${about.brokers.join(', ')} · times in UTC`;
addEventListener('hashchange', show);
show();
