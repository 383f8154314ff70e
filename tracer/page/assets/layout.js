// Places boxes in rows from top to bottom, and leads each arrow through the gaps between them. Units are pixels.

const ROW_GAP = 27;
const LANE_GAP = 12;
const BOX_GAP = 20;
const MARGIN = 14;
const SWEEPS = 24;

/** Each box as late as it can be, so that an input stands right above the box that first reads it. */
function rank(spots, arrows) {
  for (const { from, to } of arrows.toSorted((a, b) => b.from - a.from)) {
    spots[from].row = Math.min(spots[from].row, spots[to].row - 1);
  }
  const top = spots.reduce((least, spot) => Math.min(least, spot.row), 0);
  for (const spot of spots) spot.row -= top;
  return 1 - top;
}

function tie(upper, lower, arrow) {
  // Straight lanes matter most, then the main line of boxes. Side inputs and skips give way.
  const lanes = !upper.width + !lower.width;
  const weight = [arrow.minor || arrow.kind !== "plain" ? 0.02 : 4, 0.01, 2][lanes];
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
 * Gives each box's centre `x`, `top` and `bottom`, and each arrow's points.
 */
export function layout(sizes, arrows) {
  const spots = sizes.map((size, order) => ({ ...size, order, row: 0, ties: [] }));
  const rows = Array.from({ length: rank(spots, arrows) }, () => []);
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
