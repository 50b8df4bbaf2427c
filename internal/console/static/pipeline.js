// The pages about the pipeline in this process.
import {badge, count, figures, get, h, href, link, period, plural, short, table, time} from './ui.js';
import {graph} from './graph.js';

// Counts move at commits, so rates are taken over several seconds.
const samples = [];

function rates(status) {
  samples.push(status);
  while (samples[0].Now < status.Now - 6000 || samples[0].Commits > status.Commits) samples.shift();
  const [first] = samples, seconds = (status.Now - first.Now) / 1000;
  return read => seconds > 0 ? (read(status) - read(first)) / seconds : null;
}

const perSecond = rate => rate == null ? '…' : `${short(rate)}/s`;
const sum = (list, of) => list.reduce((total, item) => total + of(item), 0);

function waiting(step) {
  const {Until, Input} = step.Waiting;
  const place = [link('topic', Input.Topic), `, partition ${Input.Partition}`];
  let cause;
  if (Input.Idle) cause = ['Every input is idle, so it waits for a newer record in ', link('topic', Input.Topic), '.'];
  else if (Input.Lag > 0) cause = ['It waits for ', place, `, which has ${plural(Input.Lag, 'offset')} to read.`];
  else if (time(Input.Time)) cause = ['It waits for a newer record in ', place, '.'];
  else cause = ['It waits for ', place, ', to deliver a record or go idle.'];
  return h('div.notice', h('b', step.Name || step.Kind), ` holds results that are due by ${time(Until)}; its event time is ${time(step.Time) || 'not yet known'}. `, cause);
}

function card(step, rate, now) {
  const kind = step.Topic ? 'topic' : step.Stateful ? 'stateful' : '';
  const name = step.Topic ? h('a', {href: href('topic', {name: step.Topic})}, step.Topic) : step.Name || step.Kind;
  const at = time(step.Time), today = at.startsWith(time(now).slice(0, 10));
  const behind = at ? `Event time ${at}, ${period(Math.max(now - new Date(step.Time), 0))} ago` : 'No event time yet';
  return h(`div.step.${kind}.${step.Waiting ? 'waiting' : ''}`, {title: `${step.Label}\n${step.Where}\n${plural(step.Records, 'record')}\n${behind}`},
    h('div', h('b.clip', name), step.Source ? h(step.Lag > 0 ? 'span.warn' : 'span.dim', `lag ${short(step.Lag)}`) : (step.Topic || step.Name) && h('span.dim', step.Kind)),
    h('div', h('span', perSecond(rate(status => status.Steps[step.ID].Records))),
      h('span.dim', today ? at.slice(11) : at)));
}

function connectors(status, rate) {
  const state = c => c.Problem ? [badge('failing', 'bad'), ' ', c.Problem] : c.Active ? badge('active', 'good') : badge('not active');
  return status.Connectors && [h('h2', 'Connectors'), table([
    ['Name', c => c.Name], ['Kind', c => c.Kind], ['State', state],
    ['Rate', c => perSecond(rate(s => s.Connectors.find(other => other.Name === c.Name).Records)), 'number'],
    ['Records', c => count(c.Records), 'number'], ['Dead letters', c => count(c.DeadLetters), 'number'], ['Lag', c => count(c.Lag), 'number'],
  ], status.Connectors)];
}

export async function pipeline(_, about) {
  const status = await get('pipeline'), rate = rates(status), own = status.Tasks ?? [];
  const inputs = s => s.Steps.filter(step => step.Source && !step.Inputs);
  const commits = rate(s => s.Commits), restoring = own.some(task => task.Phase === 'restoring');
  return [
    h('h1', about.app, status.Ready ? badge('running', 'good') : badge(restoring ? 'restoring state' : 'joining its group', 'warn')),
    figures({
      'Input': perSecond(rate(s => sum(inputs(s), step => step.Records))),
      'Lag, in offsets': count(sum(status.Steps, step => step.Lag)),
      'Commit time': commits ? `${short(rate(s => s.CommitTime) / commits / 1e6)} ms` : '–',
      'Dead letters': status.DeadLetters ? h('a.warn', {href: href('letters')}, count(status.DeadLetters)) : '0',
      'Late records': count(status.Late),
      'Recoveries': count(status.Recoveries),
    }),
    status.Steps.filter(step => step.Waiting).map(waiting),
    graph(status.Steps, step => card(step, rate, status.Now),
      piece => `Piece ${piece} · ${plural(own.filter(task => task.Piece === piece && task.Phase !== 'standby').length, 'task')} here`),
    h('p.dim', 'Each step shows the records that enter it, and its event time. The figures are those of this instance, since it started.'),
    connectors(status, rate),
  ];
}

function phase(task) {
  if (task.Phase === 'running') return badge('running', 'good');
  const left = task.RestoreLeft ? `, about ${period(task.RestoreLeft / 1e6)} to go` : '';
  return [badge(task.Phase, task.Phase === 'standby' ? 'dim' : 'warn'), task.Restored < task.ToRestore && ` ${count(task.Restored)} of ${count(task.ToRestore)}${left}`];
}

export async function tasks(_, about) {
  const [status, group] = await Promise.all([get('pipeline'), get('group', {name: about.app}).catch(error => ({members: [], error}))]);
  const lines = cell => task => (task.Inputs ?? []).map(input => h('div', cell(input)));
  const others = group.members.filter(member => member.instance !== about.instance);
  return [
    h('h1', 'Tasks'),
    h('h2', about.instance, badge('this instance')),
    table([
      ['Task', task => `${task.Piece}_${task.Partition}`, 'tight'], ['Phase', phase],
      ['Reads', lines(input => [link('topic', input.Topic), h('span.dim', ` partition ${input.Partition}`)])],
      ['Event time', lines(input => [time(input.Time) || '–', ' ', input.Idle && badge('idle')])],
      ['Offset', lines(input => count(input.Offset)), 'number'], ['Lag', lines(input => count(input.Lag)), 'number'],
    ], status.Tasks, 'This instance has no tasks now.'),
    others.map(member => [
      h('h2', member.instance ?? member.id, badge(member.host)),
      h('p.dim', `Tasks ${member.tasks?.join(', ') ?? 'none'}`, member.standbys && `; standby for ${member.standbys.join(', ')}`),
      table([
        ['Reads', at => [link('topic', at.topic), h('span.dim', ` partition ${at.partition}`)]],
        ['Offset', at => at.offset < 0 ? '–' : count(at.offset), 'number'], ['Lag', at => count(at.lag), 'number'],
      ], group.offsets.filter(at => at.member === (member.instance ?? member.id)), 'It reads nothing now.'),
    ]),
    group.error ? h('p.bad', `The other instances are not known: ${group.error.message}`) : !others.length && h('p.dim', 'No other instance is running.'),
  ];
}
