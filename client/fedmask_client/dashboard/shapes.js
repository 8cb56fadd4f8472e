// The geometry and the SVG of a camera's zones and counting line.
//
// A shape is `{ kind, points }`, where `kind` is "exclude", "include" or "line". Its points are
// fractions of the frame as the camera delivers it. A view shows that frame rotated clockwise.
// A line also has a `side`: people count if they cross toward its normal (1), away from it (-1),
// or either way (0).

const SVG_NAMESPACE = "http://www.w3.org/2000/svg";
const ARROW_LENGTH_PX = 30;
const ARROW_HEAD_PX = 9;
const COORDINATE_DECIMALS = 4;
const VECTORS_BY_DIRECTION = { left: [-1, 0], right: [1, 0], up: [0, -1], down: [0, 1] };

/** Return where a point of the frame is after the frame is rotated clockwise by `degrees`. */
function rotatePoint([x, y], degrees) {
  const quarterTurns = (((degrees / 90) % 4) + 4) % 4;
  return [[x, y], [1 - y, x], [1 - x, 1 - y], [y, 1 - x]][quarterTurns];
}

function computeDotProduct([x1, y1], [x2, y2]) {
  return x1 * x2 + y1 * y2;
}

/** Return the unit normal of the line through two points. Rotation and scaling keep its side. */
function computeNormal([[x1, y1], [x2, y2]]) {
  const length = Math.hypot(x2 - x1, y2 - y1) || 1;
  return [(y2 - y1) / length, (x1 - x2) / length];
}

function computeMidpoint([x1, y1], [x2, y2]) {
  return [(x1 + x2) / 2, (y1 + y2) / 2];
}

/** Return the name of the direction that is closest to crossing `points` toward `side`. */
function getCrossingDirection(points, side) {
  if (side === 0) return "both";
  const [x, y] = computeNormal(points).map((value) => side * value);
  if (Math.abs(x) > Math.abs(y)) return x > 0 ? "right" : "left";
  return y > 0 ? "down" : "up";
}

function getZonePoints(zone) {
  if (Array.isArray(zone[0])) return structuredClone(zone);
  const [left, top, right, bottom] = zone;
  return [[left, top], [right, top], [right, bottom], [left, bottom]];
}

/** Convert a camera's settings to shapes. */
function parseShapes(settings) {
  const shapes = ["include", "exclude"].flatMap((kind) =>
    settings[kind].map((zone) => ({ kind, points: getZonePoints(zone) })),
  );
  if (settings.line) {
    const vector = VECTORS_BY_DIRECTION[settings.direction] ?? [0, 0];
    const side = Math.sign(computeDotProduct(computeNormal(settings.line), vector));
    shapes.push({ kind: "line", points: structuredClone(settings.line), side });
  }
  return shapes;
}

/** Convert shapes to the settings `include`, `exclude`, `line` and `direction`. */
function serializeShapes(shapes) {
  const roundPoint = (point) => point.map((value) => Number(value.toFixed(COORDINATE_DECIMALS)));
  const listPoints = (kind) =>
    shapes.filter((shape) => shape.kind === kind).map((shape) => shape.points.map(roundPoint));
  const line = shapes.find((shape) => shape.kind === "line");
  return {
    include: listPoints("include"),
    exclude: listPoints("exclude"),
    line: listPoints("line")[0] ?? null,
    direction: line ? getCrossingDirection(line.points, line.side) : "both",
  };
}

/** Return the pixels of a shape's points in a view, which is `{ rotation, width, height }`. */
function projectPoints(points, { rotation, width, height }) {
  return points.map((point) => {
    const [x, y] = rotatePoint(point, rotation);
    return [x * width, y * height];
  });
}

function createSvgElement(tag, attributes = {}, ...children) {
  const element = document.createElementNS(SVG_NAMESPACE, tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children);
  return element;
}

/** Create an arrow from the middle of a line toward `side`. */
function createArrow(pixels, side) {
  const [normalX, normalY] = computeNormal(pixels).map((value) => side * value);
  const [x, y] = computeMidpoint(...pixels);
  const getPoint = (along, across) =>
    [x + along * normalX - across * normalY, y + along * normalY + across * normalX];
  const tip = getPoint(ARROW_LENGTH_PX, 0);
  const [left, right] = [1, -1].map((sign) =>
    getPoint(ARROW_LENGTH_PX - ARROW_HEAD_PX, sign * ARROW_HEAD_PX),
  );
  return createSvgElement("path", { d: `M${x},${y} L${tip} M${left} L${tip} L${right}` });
}

function createShapeElement(shape, view) {
  const pixels = projectPoints(shape.points, view);
  const points = pixels.join(" ");
  const group = createSvgElement("g", { class: `zone-${shape.kind}` });
  if (shape.kind !== "line") {
    group.append(createSvgElement("polygon", { points }));
    return group;
  }
  group.append(createSvgElement("polyline", { points }));
  if (pixels.length === 2) {
    group.append(
      ...(shape.side === 0 ? [1, -1] : [shape.side]).map((side) => createArrow(pixels, side)),
      createSvgElement("polyline", { points, class: "hit-area" }),
    );
  }
  return group;
}
