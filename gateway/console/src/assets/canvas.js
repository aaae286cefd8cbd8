// The editor's canvas: displays the server-rendered flowchart of a draft and handles pointer and keyboard input.

import { clearAlerts, showAlert } from "./alert.js";
import { sendRequest } from "./call.js";
import { Viewport } from "./viewport.js";

/** @import { Draft, Message, Point } from "./draft.js" */

/**
 * @typedef {object} CanvasDelegate
 * @property {() => Draft} getDraft
 * @property {() => boolean} isEditing
 * @property {(item?: Message) => void} selectItem
 * @property {() => void} handleMove
 * @property {(source: Message, target: Message) => void} connectNodes
 * @property {(item: Message) => void} removeItem
 */

/**
 * @typedef {object} Gesture
 * @property {(event: PointerEvent) => void} handlePointerMove
 * @property {(event: PointerEvent) => void} [handlePointerEnd]
 */

/** The distance in pixels that the pointer must move before a click becomes a drag. */
const DRAG_THRESHOLD = 4;
/** A dragged node snaps to the x or y coordinate of another node within this distance. */
const SNAP_DISTANCE = 6;
const KEYBOARD_STEP_SIZE = 8;
/** @type {Record<string, Point | undefined>} */
const ARROW_KEY_DIRECTIONS = {
  ArrowLeft: { x: -1, y: 0 },
  ArrowRight: { x: 1, y: 0 },
  ArrowUp: { x: 0, y: -1 },
  ArrowDown: { x: 0, y: 1 },
};

export class Canvas {
  #container;
  #delegate;
  #nodeSize;
  /** The `Draft.toChartJson()` value from which the current chart was rendered. */
  #renderedJson;
  /**
   * Maps each SVG shape to the draft node or edge that it represents.
   * @type {Map<SVGElement, Message>}
   */
  #itemsByShape = new Map();
  /** @type {{selected?: Message, invalidItems: Set<Message>}} */
  #highlights = { invalidItems: new Set() };
  #isRendering = false;
  #isPointerDown = false;

  /**
   * @param {HTMLElement} container The element that contains the rendered chart of the delegate's draft.
   * @param {CanvasDelegate} delegate
   */
  constructor(container, delegate) {
    this.#container = container;
    this.#delegate = delegate;
    this.#renderedJson = delegate.getDraft().toChartJson();
    const { nodeWidth, nodeHeight, clearance } = this.#svg.dataset;
    this.#nodeSize = { width: Number(nodeWidth), height: Number(nodeHeight), clearance: Number(clearance) };
    this.viewport = new Viewport(container, this.#svg);
    this.#bindShapes();
    container.addEventListener("pointerdown", (event) => this.#handlePointerDown(event));
    container.addEventListener("keydown", (event) => this.#handleKeyDown(event));
    container.addEventListener(
      "focusin",
      (event) => this.#isPointerDown || this.#panToItem(this.#findItemAt(event.target)),
    );
  }

  /** Whether a pointer gesture is in progress. */
  get isPointerDown() {
    return this.#isPointerDown;
  }

  /** Requests a new chart from the server until the displayed chart matches the draft. */
  async renderChart() {
    if (this.#isRendering) return;
    this.#isRendering = true;
    try {
      const getChartJson = () => this.#delegate.getDraft().toChartJson();
      for (
        let requestedJson = getChartJson();
        requestedJson !== this.#renderedJson && !this.#isPointerDown;
        requestedJson = getChartJson()
      ) {
        const chartHtml = await sendRequest("/workflow/chart", {
          method: "POST",
          body: new URLSearchParams({ workflow: requestedJson }),
        });
        clearAlerts("load");
        if (requestedJson === getChartJson() && !this.#isPointerDown) this.#replaceChart(chartHtml, requestedJson);
      }
      if (!this.#isPointerDown) this.#bindShapes();
    } catch (error) {
      showAlert("load", `The chart is out of date: ${/** @type {Error} */ (error).message}.`, () => this.renderChart());
    } finally {
      this.#isRendering = false;
    }
  }

  /**
   * @param {Message} selected
   * @param {Set<Message>} invalidItems
   */
  setHighlights(selected, invalidItems) {
    if (selected !== this.#highlights.selected && !this.#isPointerDown) this.#panToItem(selected);
    this.#highlights = { selected, invalidItems };
    this.#applyHighlights();
  }

  /**
   * Renders the chart after the draft object was replaced, and keeps the focus on the corresponding node.
   * @param {(item: Message) => Message} findCounterpart
   */
  handleDraftReplaced(findCounterpart) {
    const focused = /** @type {SVGElement} */ (document.activeElement);
    const item = this.#itemsByShape.get(focused);
    if (item) this.#itemsByShape.set(focused, findCounterpart(item));
    this.renderChart();
  }

  /** @param {Message} node */
  #focusNode(node) {
    this.#findShape(node)?.focus({ preventScroll: true });
  }

  get #svg() {
    return /** @type {SVGSVGElement} */ (this.#container.querySelector(".fc-full"));
  }

  /**
   * @param {string} chartHtml
   * @param {string} chartJson
   */
  #replaceChart(chartHtml, chartJson) {
    const focused = this.#findItemAt(document.activeElement);
    const { selected } = this.#highlights;
    const isNew = selected && !this.#findShape(selected);
    this.#container.replaceChildren(
      ...Array.from(new DOMParser().parseFromString(chartHtml, "text/html").body.children),
    );
    this.#renderedJson = chartJson;
    this.viewport.setChart(this.#svg);
    this.#bindShapes();
    if (focused) this.#focusNode(focused);
    if (isNew) this.#panToItem(selected);
  }

  #bindShapes() {
    const { nodes, edges } = this.#delegate.getDraft();
    const shapes = /** @type {SVGElement[]} */ (
      Array.from(this.#container.querySelectorAll("[data-node], [data-edge]"))
    );
    /** @param {DOMStringMap} data */
    const getItem = ({ node, edge }) => (node ? nodes[Number(node)] : edges[Number(edge)]);
    this.#itemsByShape = new Map(shapes.map((shape) => [shape, getItem(shape.dataset)]));
    this.#applyHighlights();
  }

  #applyHighlights() {
    const { selected, invalidItems } = this.#highlights;
    for (const [shape, item] of this.#itemsByShape) {
      shape.classList.toggle("is-selected", item === selected);
      shape.classList.toggle("is-near", item.source === selected || item.target === selected);
      shape.classList.toggle("is-faulty", invalidItems.has(item));
      if (!shape.dataset.node) continue;
      shape.ariaPressed = String(item === selected);
      shape.ariaDescription = invalidItems.has(item) ? "Has a problem" : null;
    }
  }

  /** @param {EventTarget | null} target */
  #findItemAt(target) {
    const shape = target instanceof Element && target.closest("[data-node], [data-edge]");
    const item = shape instanceof SVGElement ? this.#itemsByShape.get(shape) : undefined;
    // Until the next render, the chart may contain items that were removed from the draft.
    return item && this.#delegate.getDraft().hasItem(item) ? item : undefined;
  }

  /** @param {Message} item */
  #findShape(item) {
    for (const [shape, candidate] of this.#itemsByShape) if (candidate === item) return shape;
  }

  /** Returns the rendered position of each node. */
  #getNodePositions() {
    const nodes = [...this.#itemsByShape].filter(([shape]) => shape.dataset.node);
    return new Map(nodes.map(([{ dataset }, node]) => [node, { x: Number(dataset.x), y: Number(dataset.y) }]));
  }

  /** @param {Message} [item] */
  #panToItem(item) {
    const position = item && this.#getNodePositions().get(item.source ?? item);
    if (position) this.viewport.panIntoView({ ...position, ...this.#nodeSize });
  }

  /** @param {PointerEvent} downEvent */
  #handlePointerDown(downEvent) {
    if (downEvent.button !== 0 || this.#isPointerDown) return;
    const item = this.#findItemAt(downEvent.target);
    const isPort = /** @type {Element} */ (downEvent.target).matches(".fc-port");
    const listenerController = new AbortController();
    /** @type {Gesture | undefined} */
    let gesture;
    /** @param {PointerEvent} event */
    const handlePointerMove = (event) => {
      if (!gesture && Math.hypot(event.clientX - downEvent.clientX, event.clientY - downEvent.clientY) < DRAG_THRESHOLD)
        return;
      if (!item || item.source || !this.#delegate.isEditing()) gesture ??= this.#startPan(downEvent);
      else gesture ??= isPort ? this.#startConnect(item) : this.#startDrag(item, downEvent);
      gesture.handlePointerMove(event);
    };
    /** @param {PointerEvent} event */
    const handlePointerEnd = (event) => {
      listenerController.abort();
      this.#isPointerDown = false;
      if (gesture) gesture.handlePointerEnd?.(event);
      else if (event.type === "pointerup") this.#delegate.selectItem(item);
      this.renderChart();
    };
    this.#isPointerDown = true;
    this.#container.setPointerCapture(downEvent.pointerId);
    const options = { signal: listenerController.signal };
    this.#container.addEventListener("pointermove", handlePointerMove, options);
    this.#container.addEventListener("pointerup", handlePointerEnd, options);
    this.#container.addEventListener("pointercancel", handlePointerEnd, options);
  }

  /**
   * @param {PointerEvent} downEvent
   * @returns {Gesture}
   */
  #startPan(downEvent) {
    const startPoint = this.viewport.toChartPoint(downEvent);
    return {
      handlePointerMove: (event) => {
        const pointer = this.viewport.toChartPoint(event);
        this.viewport.panBy(startPoint.x - pointer.x, startPoint.y - pointer.y);
      },
    };
  }

  /**
   * @param {Message} node
   * @param {PointerEvent} downEvent
   * @returns {Gesture}
   */
  #startDrag(node, downEvent) {
    const positions = this.#getNodePositions();
    const [from, startPoint] = [/** @type {Point} */ (positions.get(node)), this.viewport.toChartPoint(downEvent)];
    positions.delete(node);
    let to = from;
    return {
      handlePointerMove: (event) => {
        const pointer = this.viewport.toChartPoint(event);
        /** @param {"x" | "y"} axis */
        const snapCoordinate = (axis) => {
          const coordinate = Math.round(from[axis] + pointer[axis] - startPoint[axis]);
          return (
            [...positions.values()].find((other) => Math.abs(other[axis] - coordinate) <= SNAP_DISTANCE)?.[axis] ??
            coordinate
          );
        };
        to = { x: snapCoordinate("x"), y: snapCoordinate("y") };
        this.#previewMove(node, to);
      },
      handlePointerEnd: (event) => {
        if (event.type === "pointerup") this.#moveNode(node, to, { x: 0, y: 1 });
        else this.#previewMove(node, from);
      },
    };
  }

  /**
   * @param {Message} source
   * @returns {Gesture}
   */
  #startConnect(source) {
    const { x, y } = /** @type {Point} */ (this.#getNodePositions().get(source));
    const line = this.#svg.appendChild(document.createElementNS("http://www.w3.org/2000/svg", "path"));
    line.classList.add("fc-line", "fc-sketch");
    const port = { x: x + this.#nodeSize.width, y: y + this.#nodeSize.height / 2 };
    return {
      handlePointerMove: (event) => line.setAttribute("d", buildCurvePath(port, this.viewport.toChartPoint(event))),
      handlePointerEnd: (event) => {
        line.remove();
        const target = this.#findItemAt(document.elementFromPoint(event.clientX, event.clientY));
        if (event.type === "pointerup" && target && !target.source && target !== source) {
          this.#delegate.connectNodes(source, target);
        }
      },
    };
  }

  /** @param {KeyboardEvent} event */
  #handleKeyDown(event) {
    const node = this.#findItemAt(event.target);
    const position = node && this.#getNodePositions().get(node);
    if (!node || !position || event.ctrlKey || event.metaKey || event.altKey) return;
    const direction = ARROW_KEY_DIRECTIONS[event.key];
    if (event.key === "Enter" || event.key === " ") this.#delegate.selectItem(node);
    else if (event.key === "Escape") this.#delegate.selectItem();
    else if (!this.#delegate.isEditing()) return;
    else if (event.key === "Delete") this.#delegate.removeItem(node);
    else if (direction) this.#moveNode(node, offsetBySteps(position, direction, event.shiftKey ? 5 : 1), direction);
    else return;
    event.preventDefault();
  }

  /**
   * Sets the position of `node`. Pins the other nodes at their rendered positions, so that the layout does not move
   * them.
   * @param {Message} node
   * @param {Point} requestedPosition
   * @param {Point} searchDirection The direction in which to search if `requestedPosition` overlaps another node.
   */
  #moveNode(node, requestedPosition, searchDirection) {
    const { width, height, clearance } = this.#nodeSize;
    const otherPositions = this.#getNodePositions();
    otherPositions.delete(node);
    let to = requestedPosition;
    /** @param {Point} position */
    const overlapsNode = (position) =>
      Math.abs(position.x - to.x) < width + clearance && Math.abs(position.y - to.y) < height + clearance;
    while ([...otherPositions.values()].some(overlapsNode)) to = offsetBySteps(to, searchDirection, 1);
    for (const [other, position] of otherPositions) other.position ??= position;
    node.position = to;
    this.viewport.isUserPositioned = true;
    this.#previewMove(node, to);
    this.#panToItem(node);
    this.#delegate.handleMove();
  }

  /**
   * Displays `node` at `to`, with simple curves for its edges until the server renders the chart again.
   * @param {Message} node
   * @param {Point} to
   */
  #previewMove(node, to) {
    const shape = this.#findShape(node);
    shape?.setAttribute("transform", `translate(${to.x},${to.y})`);
    Object.assign(shape?.dataset ?? {}, to);
    this.#renderedJson = "";
    const [positions, { width, height }] = [this.#getNodePositions(), this.#nodeSize];
    for (const [shape, edge] of this.#itemsByShape) {
      const [source, target] = [positions.get(edge.source), positions.get(edge.target)];
      if (!source || !target || (edge.source !== node && edge.target !== node)) continue;
      const path = buildCurvePath(
        { x: source.x + width, y: source.y + height / 2 },
        { x: target.x, y: target.y + height / 2 },
      );
      shape.classList.add("is-loose");
      shape.querySelector(".fc-line")?.setAttribute("d", path);
    }
  }
}

/**
 * @param {Point} from
 * @param {Point} direction
 * @param {number} steps
 */
function offsetBySteps(from, direction, steps) {
  return { x: from.x + direction.x * steps * KEYBOARD_STEP_SIZE, y: from.y + direction.y * steps * KEYBOARD_STEP_SIZE };
}

/**
 * @param {Point} from
 * @param {Point} to
 */
function buildCurvePath(from, to) {
  const centerX = (from.x + to.x) / 2;
  return `M${from.x},${from.y}C${centerX},${from.y} ${centerX},${to.y} ${to.x},${to.y}`;
}
