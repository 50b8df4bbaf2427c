// Topics and groups.
import {badge, count, figures, get, h, link, period, select, size, table, time} from './ui.js';
import {browser, content, detail} from './records.js';

function role(name) {
  const [, suffix] = name.match(/-(changelog|repartition|dead-letters|dead-letters-resent|positions|plan)$/) ?? [];
  return (suffix || name.startsWith('_')) && badge(suffix?.replaceAll('-', ' ') ?? 'internal');
}

export async function topics() {
  const all = await get('topics');
  all.sort((a, b) => Boolean(role(a.name)) - Boolean(role(b.name)));
  return [h('h1', 'Topics'), table([
    ['Name', t => [link('topic', t.name), ' ', role(t.name)]], ['Partitions', t => t.partitions.length, 'number'],
    ['Replicas', t => t.replicas, 'number'], ['Offsets', t => count(t.offsets), 'number'], ['Size', t => size(t.bytes), 'number'],
  ], all, ['There are no topics yet. Make one with ', h('code', 'millrace topic create NAME'), '.'])];
}

export async function topic(params) {
  const {name} = params, t = await get('topic', {name});
  const setting = name => t.settings?.find(s => s.name === name)?.value ?? '';
  const kept = Number(setting('retention.ms'));
  const partition = select('Partition', 'partition', params.partition, [['', 'All'], ...t.partitions.map(p => [p.partition, p.partition])]);
  return [
    h('h1', name, role(name)),
    figures({
      Partitions: t.partitions.length, Offsets: count(t.offsets), Size: size(t.bytes),
      Keeps: setting('cleanup.policy') === 'compact' ? 'each key' : kept < 0 ? 'everything' : period(kept),
    }),
    await browser('topic', {name}, params, partition, get('records', {...params, topic: name}), found => table([
      ['Time', r => time(r.time), 'tight'], ['Partition', r => r.partition, 'number'], ['Offset', r => count(r.offset), 'number'],
      ['Key', r => h('div.short.clip', content(r.key)), 'tight'], ['Value', r => h('div.clip', content(r.value)), 'wide'],
    ], found, 'No committed record is found.', detail)),
    h('h2', 'Partitions'),
    table([
      ['Partition', p => p.partition], ['Leader', p => p.leader < 0 ? badge('none', 'bad') : p.leader],
      ['In sync', p => `${p.in_sync?.length ?? 0} of ${p.replicas.length}`],
      ['Start', p => count(p.start), 'number'], ['End', p => count(p.end), 'number'], ['Size', p => size(p.bytes), 'number'],
    ], t.partitions),
    h('h2', 'Settings'),
    table([['Name', s => h('code', s.name), 'tight'], ['Value', s => h('code', s.value)]], t.settings?.filter(s => s.own), 'All are at their defaults.'),
  ];
}

const state = g => badge(g.state || 'Unknown', {Stable: 'good', Empty: 'dim'}[g.state] ?? 'warn');

export async function groups() {
  const read = g => [...new Set(g.offsets.map(at => at.topic))].map((name, i) => [i > 0 && ', ', link('topic', name)]);
  return [h('h1', 'Groups'), table([
    ['Name', g => link('group', g.name)], ['State', state], ['Topics', read],
    ['Members', g => g.members.length, 'number'], ['Lag', g => count(g.lag), 'number'],
  ], await get('groups'), 'No consumer group has joined yet.')];
}

export async function group({name}) {
  const g = await get('group', {name});
  return [
    h('h1', name, state(g)),
    figures({'Lag, in offsets': count(g.lag), Members: g.members.length, Partitions: g.offsets.length}),
    table([
      ['Topic', at => link('topic', at.topic)], ['Member', at => at.member ?? '–'], ['Partition', at => at.partition, 'number'],
      ['Committed', at => at.offset < 0 ? '–' : count(at.offset), 'number'], ['End', at => count(at.end), 'number'], ['Lag', at => count(at.lag), 'number'],
    ], g.offsets, 'The group has no offsets.'),
    h('h2', 'Members'),
    table([
      ['Name', m => m.instance ?? m.id], ['Host', m => m.host], ['Client', m => m.client], ['Tasks', m => m.tasks?.join(', ') ?? '–'],
      ['Partitions', m => Object.values(m.partitions).flat().length, 'number'],
    ], g.members, 'Nothing is reading in this group now.'),
  ];
}
