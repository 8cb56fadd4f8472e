// Drawing and editing zones and the counting line, by mouse, touch or pen.

const HANDLE_RADIUS_PX = 6;
const HIT_RADIUS_PX = 18;
const EDGE_SNAP_PX = 8;
const MIN_DRAG_PX = 5;
const KEY_STEP_FRACTION = 0.01;
const MIN_ZONE_POINTS = 3;
const MAX_ZONE_POINTS = 100;
const VECTORS_BY_ARROW_KEY = {
  ArrowLeft: VECTORS_BY_DIRECTION.left,
  ArrowRight: VECTORS_BY_DIRECTION.right,
  ArrowUp: VECTORS_BY_DIRECTION.up,
  ArrowDown: VECTORS_BY_DIRECTION.down,
};
const DIRECTION_LABELS = {
  both: "In both directions",
  left: "← To the left",
  right: "→ To the right",
  up: "↑ Upward",
  down: "↓ Downward",
};
const SHAPE_DESCRIPTIONS = {
  exclude: "An exclude zone is never analyzed, stored or shown.",
  include: "Only faces in an include zone count.",
  line: "Only people whose face crosses the line count.",
};

/** The stage of camera_editor.html and its controls. `shapes` is the result. */
class ShapeEditor {
  shapes = [];
  #rotation = 0;
  #draft = null; // the shape that is being drawn, which is not in `shapes` yet
  #selected = null;
  #vertexIndex = null;
  #drag = null;
  #stage = getElement("stage");
  #svg = getElement("stage-shapes");

  constructor() {
    const listenersByType = {
      pointerdown: (event) => this.#handlePointerDown(event),
      pointermove: (event) => this.#handlePointerMove(event),
      pointerup: (event) => this.#handlePointerUp(event),
      pointercancel: () => (this.#drag = null),
      keydown: (event) => this.#handleKey(event),
    };
    for (const [type, listener] of Object.entries(listenersByType)) {
      this.#addListener(this.#stage, type, listener);
    }
    for (const button of document.querySelectorAll("[data-tool]")) {
      this.#addListener(button, "click", () => this.#toggleTool(button.dataset.tool));
    }
    const actionsById = {
      "finish-shape": () => this.#finishDraft(),
      "cancel-shape": () => (this.#draft = null),
      "delete-vertex": () => this.#deleteVertex(),
      "delete-shape": () => this.#deleteShape(),
    };
    for (const [id, action] of Object.entries(actionsById)) {
      this.#addListener(getElement(id), "click", action);
    }
    this.#addListener(getElement("direction"), "change", (event) => {
      this.#getLine().side = Number(event.target.value);
    });
    new ResizeObserver(() => this.#render()).observe(getElement("stage-frame"));
  }

  loadShapes(shapes) {
    this.shapes = shapes;
    this.#draft = null;
    this.#drag = null;
    this.#selectShape(null);
    this.#render();
  }

  /** Show the frame rotated clockwise by `degrees`. The shapes stay on the same pixels. */
  setRotation(degrees) {
    if (degrees === this.#rotation) return;
    this.#rotation = degrees;
    this.#render();
  }

  /** Add the shape that is being drawn. Return false if it has points, but too few. */
  commitDraft() {
    this.#finishDraft();
    this.#render();
    return !this.#draft?.points.length;
  }

  #addListener(element, type, listener) {
    element.addEventListener(type, (event) => {
      listener(event);
      if (type !== "pointermove" || this.#drag) this.#render();
    });
  }

  #getLine() {
    return this.shapes.find((shape) => shape.kind === "line");
  }

  #getView() {
    const { width, height } = this.#svg.getBoundingClientRect();
    return { rotation: this.#rotation, width, height };
  }

  #selectShape(shape, vertexIndex = null) {
    this.#selected = shape;
    this.#vertexIndex = vertexIndex;
  }

  #toggleTool(kind) {
    const wasActive = this.#draft?.kind === kind;
    this.#finishDraft();
    this.#draft = wasActive ? null : { kind, points: [], side: 0 };
    this.#selectShape(null);
    this.#stage.focus({ preventScroll: true });
  }

  #isDraftComplete() {
    const minPointCount = this.#draft?.kind === "line" ? 2 : MIN_ZONE_POINTS;
    return this.#draft?.points.length >= minPointCount;
  }

  /** Add the draft if it is complete. A new line replaces the old one. */
  #finishDraft() {
    if (!this.#isDraftComplete()) return;
    const replaced = this.#draft.kind === "line" ? this.#getLine() : null;
    this.shapes = [...this.shapes.filter((shape) => shape !== replaced), this.#draft];
    this.#selectShape(this.#draft);
    this.#draft = null;
  }

  #canDeleteVertex() {
    return this.#vertexIndex !== null && this.#selected.points.length > MIN_ZONE_POINTS;
  }

  #deleteVertex() {
    this.#selected.points.splice(this.#vertexIndex, 1);
    this.#vertexIndex = null;
  }

  #deleteShape() {
    this.shapes = this.shapes.filter((shape) => shape !== this.#selected);
    this.#selectShape(null);
  }

  /** Return the frame's point under the pointer. Near or beyond an edge, it is on that edge. */
  #getPoint(event) {
    const { left, top, width, height } = this.#svg.getBoundingClientRect();
    function getFraction(offset, length) {
      if (offset < EDGE_SNAP_PX) return 0;
      return offset > length - EDGE_SNAP_PX ? 1 : offset / length;
    }
    const x = getFraction(event.clientX - left, width);
    const y = getFraction(event.clientY - top, height);
    return rotatePoint([x, y], -this.#rotation);
  }

  #isNear(point, other) {
    const [[x1, y1], [x2, y2]] = projectPoints([point, other], this.#getView());
    return Math.hypot(x2 - x1, y2 - y1) < HIT_RADIUS_PX;
  }

  #handlePointerDown(event) {
    if (!event.isPrimary || event.button !== 0) return;
    this.#stage.setPointerCapture(event.pointerId);
    const point = this.#getPoint(event);
    if (this.#draft) {
      this.#addDraftPoint(point);
      return;
    }
    const data = event.target.closest("[data-shape]")?.dataset;
    const shape = this.shapes[data?.shape] ?? null;
    // A swipe that starts on a shape must scroll the page, unless that shape is selected.
    const canDrag = shape && (event.pointerType !== "touch" || shape === this.#selected);
    const vertex = data?.vertex ?? data?.insert;
    this.#selectShape(shape, vertex === undefined ? null : Number(vertex));
    if (data?.insert) shape.points.splice(this.#vertexIndex, 0, point);
    if (canDrag) {
      const { clientX, clientY } = event;
      this.#drag = { clientX, clientY, point, points: structuredClone(shape.points) };
    }
  }

  /** Add a point. Pressing a zone's first or last point again, as in a double click, ends it. */
  #addDraftPoint(point) {
    const { points } = this.#draft;
    const isRepeated = points.length > 0 && this.#isNear(point, points.at(-1));
    const isClosing = this.#isDraftComplete() && this.#isNear(point, points[0]);
    if (!isRepeated && !isClosing) points.push(point);
    const isFull = points.length === (this.#draft.kind === "line" ? 2 : MAX_ZONE_POINTS);
    if (isRepeated || isClosing || isFull) this.#finishDraft();
  }

  #handlePointerMove(event) {
    const drag = this.#drag;
    if (!drag || !event.isPrimary || !this.#selected) return;
    const distance = Math.hypot(event.clientX - drag.clientX, event.clientY - drag.clientY);
    drag.hasMoved ||= distance >= MIN_DRAG_PX;
    if (!drag.hasMoved) return;
    const point = this.#getPoint(event);
    if (this.#vertexIndex === null) {
      this.#moveSelection(drag.points, point.map((value, axis) => value - drag.point[axis]));
    } else {
      this.#selected.points[this.#vertexIndex] = point;
    }
  }

  /** End a drag. A line can be drawn by one drag, as well as by two presses. */
  #handlePointerUp(event) {
    if (!event.isPrimary) return;
    this.#drag = null;
    if (this.#draft?.kind === "line" && this.#draft.points.length === 1) {
      this.#addDraftPoint(this.#getPoint(event));
    }
  }

  /** Set the selected shape to `points`, with the selection moved by `offset` within the frame. */
  #moveSelection(points, offset) {
    const isMoved = (index) => this.#vertexIndex === null || this.#vertexIndex === index;
    const clampedOffset = offset.map((distance, axis) => {
      const values = points.filter((_, index) => isMoved(index)).map((point) => point[axis]);
      return Math.max(-Math.min(...values), Math.min(distance, 1 - Math.max(...values)));
    });
    this.#selected.points = points.map((point, index) =>
      isMoved(index) ? point.map((value, axis) => value + clampedOffset[axis]) : point,
    );
  }

  #handleKey(event) {
    const vector = VECTORS_BY_ARROW_KEY[event.key];
    const isDelete = ["Delete", "Backspace"].includes(event.key);
    if (this.#draft && event.key === "Escape") {
      this.#draft = null;
    } else if (this.#draft && isDelete) {
      this.#draft.points.pop();
    } else if (event.key === "Enter") {
      this.#finishDraft();
    } else if (this.#selected && isDelete) {
      if (this.#canDeleteVertex()) this.#deleteVertex();
      else this.#deleteShape();
    } else if (this.#selected && vector) {
      const [start, end] = [[0, 0], vector].map((point) => rotatePoint(point, -this.#rotation));
      const offset = end.map((value, axis) => KEY_STEP_FRACTION * (value - start[axis]));
      this.#moveSelection(this.#selected.points, offset);
    } else {
      return;
    }
    event.preventDefault();
  }

  #render() {
    const view = this.#getView();
    const elements = this.shapes.map((shape, index) => {
      const element = createShapeElement(shape, view);
      element.dataset.shape = index;
      element.classList.toggle("selected", shape === this.#selected);
      return element;
    });
    if (this.#draft) elements.push(createShapeElement(this.#draft, view));
    const activeShape = this.#draft ?? this.#selected;
    if (activeShape) elements.push(this.#createHandles(activeShape, view));
    this.#svg.replaceChildren(...elements);
    this.#stage.classList.toggle("drawing", this.#draft !== null);
    this.#stage.classList.toggle("editing", activeShape !== null);
    this.#renderButtons();
    this.#renderDirection();
    setText(getElement("stage-hint"), this.#getHint());
  }

  /** Create a handle at each point, and at the middle of each long edge one that adds a point. */
  #createHandles(shape, view) {
    function createHandle([cx, cy], className, attributes) {
      return createSvgElement(
        "g",
        { "data-shape": shapeIndex, ...attributes },
        createSvgElement("circle", { cx, cy, r: HIT_RADIUS_PX, class: "hit-area" }),
        createSvgElement("circle", { cx, cy, r: HANDLE_RADIUS_PX, class: className }),
      );
    }
    const shapeIndex = this.shapes.indexOf(shape);
    const pixels = projectPoints(shape.points, view);
    const group = createSvgElement("g", { class: `zone-${shape.kind}` });
    const canInsert = !this.#draft && shape.kind !== "line" && pixels.length < MAX_ZONE_POINTS;
    for (const [index, start] of canInsert ? pixels.entries() : []) {
      const end = pixels[(index + 1) % pixels.length];
      if (Math.hypot(end[0] - start[0], end[1] - start[1]) < 4 * HIT_RADIUS_PX) continue;
      const midpoint = computeMidpoint(start, end);
      group.append(createHandle(midpoint, "midpoint", { "data-insert": index + 1 }));
    }
    for (const [index, pixel] of pixels.entries()) {
      const className = index === this.#vertexIndex ? "current" : "";
      group.append(createHandle(pixel, className, { "data-vertex": index }));
    }
    return group;
  }

  #renderButtons() {
    for (const button of document.querySelectorAll("[data-tool]")) {
      button.ariaPressed = button.dataset.tool === this.#draft?.kind;
    }
    getElement("finish-shape").hidden = !this.#isDraftComplete();
    getElement("cancel-shape").hidden = !this.#draft;
    getElement("delete-vertex").hidden = !this.#canDeleteVertex();
    getElement("delete-shape").hidden = !this.#selected;
    const noun = this.#selected?.kind === "line" ? "line" : "zone";
    setText(getElement("delete-shape"), `Delete the ${noun}`);
  }

  /** Name the line's two directions as they appear in the rotated view. */
  #renderDirection() {
    const line = this.#getLine();
    getElement("direction-field").hidden = !line;
    if (!line) return;
    const pixels = projectPoints(line.points, this.#getView());
    const options = [0, 1, -1].map((side) => {
      return { side, label: DIRECTION_LABELS[getCrossingDirection(pixels, side)] };
    });
    renderRows(getElement("direction"), options, ({ side, label }) => new Option(label, side));
    getElement("direction").value = line.side;
  }

  #getHint() {
    if (this.#draft) {
      const instruction = this.#draft.kind === "line"
        ? "Drag across the path at the height of people's heads."
        : "Click or tap each corner, and then the first one again.";
      return `${instruction} ${SHAPE_DESCRIPTIONS[this.#draft.kind]}`;
    }
    if (this.#selected) {
      return `${SHAPE_DESCRIPTIONS[this.#selected.kind]} Drag it, or any of its points.`;
    }
    return this.shapes.length > 0
      ? "Select a zone or the line to change or delete it."
      : "The whole frame counts. To narrow that, choose a tool above and draw on the frame.";
  }
}
