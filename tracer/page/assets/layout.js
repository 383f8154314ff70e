// Places boxes in rows from top to bottom, and leads each arrow through the gaps between them. Units are pixels.

const ROW_GAP = 27;
const LANE_GAP = 12;
const BOX_GAP = 20;
const MARGIN = 14;
// How strongly two spots in neighbouring rows keep in line. Lanes and side inputs give way to the main line.
const WEIGHTS = { column: 1e6, plain: 1000, entry: 20, side: 2, lane: 1, laneEnd: 0.5 };
const SWEEPS = 24;

/** A box that nothing reads stands as early as it can. Any other stands right above the first that must follow it. */
function rank(spots, arrows) {
  const ordered = arrows.toSorted((a, b) => a.from - b.from);
  for (const { from, to } of ordered) spots[to].row = Math.max(spots[to].row, spots[from].row + 1);
  for (const spot of spots) spot.isEntry = spot.row === 0;
  for (const { from } of ordered) spots[from].row = Infinity;
  for (const { from, to } of ordered.reverse()) spots[from].row = Math.min(spots[from].row, spots[to].row - 1);
  return spots.reduce((rows, spot) => Math.max(rows, spot.row + 1), 0);
}

function tie(upper, lower, arrow) {
  const lanes = !upper.width + !lower.width;
  const weight = [
    (!arrow.minor && WEIGHTS[arrow.kind === "plain" && upper.isEntry ? "entry" : arrow.kind]) || WEIGHTS.side,
    WEIGHTS.laneEnd,
    WEIGHTS.lane,
  ][lanes];
  upper.ties.push({ other: lower, weight });
  lower.ties.push({ other: upper, weight });
}

/** The spots that each arrow passes. Arrows from one box share a lane for as long as they can. */
function route(spots, arrows, rows) {
  return arrows.map((arrow) => {
    const [source, target] = [spots[arrow.from], spots[arrow.to]];
    source.lane ??= [source];
    const { lane } = source;
    const order = arrow.kind === "residual" ? target.order - 0.5 : source.order;
    while (source.row + lane.length < target.row) {
      const spot = { width: 0, row: source.row + lane.length, order, ties: [] };
      rows[spot.row].push(spot);
      tie(lane.at(-1), spot, arrow);
      lane.push(spot);
    }
    const length = target.row - source.row;
    tie(lane[length - 1], target, arrow);
    return { lane, length, target };
  });
}

/** Where a spot would like to be: amid those that it is most strongly tied to. */
function pull(spot, ties) {
  const weight = ties.reduce((most, each) => Math.max(most, each.weight), 0);
  const xs = ties.filter((each) => each.weight === weight).map((each) => each.other.x);
  return weight ? { wish: xs.reduce((a, b) => a + b) / xs.length, weight } : { wish: spot.x, weight: 0.001 };
}

/** The positions nearest to the wished ones that keep the row's order and gaps (pooling adjacent violators). */
function settle(row, wishes) {
  const pools = [];
  let offset = 0;
  row.forEach((spot, at) => {
    const before = row[at - 1];
    if (before) offset += (before.width + spot.width) / 2 + (before.width && spot.width ? BOX_GAP : LANE_GAP);
    spot.offset = offset;
    let pool = { start: at, weight: wishes[at].weight, x: wishes[at].wish - offset };
    while (pools.length && pools.at(-1).x > pool.x) {
      const last = pools.pop();
      const weight = last.weight + pool.weight;
      pool = { start: last.start, weight, x: (last.x * last.weight + pool.x * pool.weight) / weight };
    }
    pools.push(pool);
  });
  pools.forEach((pool, at) => {
    for (const spot of row.slice(pool.start, pools[at + 1]?.start)) spot.x = pool.x + spot.offset;
  });
}

function sweep(rows, downward, reorder) {
  for (const row of downward ? rows : rows.toReversed()) {
    for (const spot of row) {
      const behind = spot.ties.filter(({ other }) => other.row < spot.row === downward);
      spot.pull = pull(spot, behind.length ? behind : reorder ? [] : spot.ties);
    }
    if (reorder) row.sort((a, b) => a.pull.wish - b.pull.wish || a.order - b.order);
    settle(
      row,
      row.map((spot) => spot.pull),
    );
  }
}

/**
 * `sizes` has a width and a height for each box; `arrows` has `from` < `to`, a `kind` and whether it is `minor`.
 * The boxes in `column` stand under one another even where no arrow joins them.
 * Gives each box's centre `x`, `top` and `bottom`, and each arrow's points.
 */
export function layout(sizes, arrows, column) {
  const spots = sizes.map((size, order) => ({ ...size, order, row: 0, ties: [] }));
  const below = column.slice(1).map((to, at) => ({ from: column[at], to }));
  const rows = Array.from({ length: rank(spots, [...arrows, ...below]) }, () => []);
  for (const { from, to } of below) tie(spots[from], spots[to], { kind: "column" });
  for (const spot of spots) rows[spot.row].push(spot);
  const routes = route(spots, arrows, rows);
  const all = rows.flat();
  for (const spot of all) spot.x = 0;
  sweep(rows, false, true);
  for (let pass = 0; pass <= SWEEPS; pass++) sweep(rows, pass % 2 === 1, pass < 4);
  const left = all.reduce((least, spot) => Math.min(least, spot.x - spot.width / 2), Infinity);
  let [width, y] = [0, MARGIN];
  for (const row of rows) {
    const height = row.reduce((most, spot) => Math.max(most, spot.height ?? 0), 0);
    for (const spot of row) {
      spot.x += MARGIN - left;
      spot.top = y + (height - (spot.height ?? height)) / 2;
      spot.bottom = spot.top + (spot.height ?? height);
      width = Math.max(width, spot.x + spot.width / 2 + MARGIN);
    }
    y += height + ROW_GAP;
  }
  return { spots, routes, width, height: y - ROW_GAP + MARGIN };
}
