// The viewport of a flowchart: the pan offset and zoom scale of the SVG inside its container element.

/** @import { Point } from "./draft.js" */
/** @typedef {{x: number, y: number, width: number, height: number}} Box */

const SCALE_LIMITS = { min: 0.01, minReadable: 0.62, maxFit: 1.1, max: 2.5 };
const MARGIN = 20;

export class Viewport {
  /** The chart coordinates of the container's top left corner. */
  #origin = { x: 0, y: 0 };
  #scale = 1;
  /** @type {Box} */
  #chartBounds = { x: 0, y: 0, width: 1, height: 1 };
  /**
   * True once the user has panned or moved a node. While false, the chart is refitted when it or the container resizes.
   */
  isUserPositioned = false;
  #container;
  #svg;

  /**
   * @param {HTMLElement} container
   * @param {SVGSVGElement} svg
   */
  constructor(container, svg) {
    this.#container = container;
    this.#svg = svg;
    this.setChart(svg);
    new ResizeObserver(() => this.#updateLayout()).observe(container);
    container.addEventListener("wheel", (event) => this.#handleWheel(event), { passive: false });
  }

  get scale() {
    return this.#scale;
  }

  /** @param {SVGSVGElement} svg A chart whose `viewBox` still covers its full extent. */
  setChart(svg) {
    const { x, y, width, height } = svg.viewBox.baseVal;
    this.#chartBounds = { x, y, width, height };
    this.#svg = svg;
    this.#updateLayout();
  }

  /**
   * Scales the chart to fit the container. If that needs a scale below `minScale`, shows the start of the chart at
   * `minScale`.
   * @param {number} minScale
   */
  fitChart(minScale = SCALE_LIMITS.min) {
    const { clientWidth, clientHeight } = this.#container;
    const { x, y, width, height } = this.#chartBounds;
    const fitScale = Math.min(
      (clientWidth - MARGIN) / width,
      (clientHeight - 4 * MARGIN) / height,
      SCALE_LIMITS.maxFit,
    );
    this.#scale = Math.max(fitScale, minScale);
    const visibleBox = this.#getVisibleBox();
    const firstNode = /** @type {SVGGElement | null} */ (this.#svg.querySelector(".fc-node"));
    const centerY = height > visibleBox.height && firstNode ? Number(firstNode.dataset.y) : y + height / 2;
    this.#origin = { x: x + Math.min(0, (width - visibleBox.width) / 2), y: centerY - visibleBox.height / 2 };
    this.#updateViewBox();
  }

  /**
   * @param {number} factor
   * @param {Point} [anchor] The chart point that keeps its screen position. Defaults to the center of the viewport.
   */
  zoomBy(factor, anchor) {
    const { x, y, width, height } = this.#getVisibleBox();
    const fixedPoint = anchor ?? { x: x + width / 2, y: y + height / 2 };
    const scale = Math.min(Math.max(this.#scale * factor, SCALE_LIMITS.min), SCALE_LIMITS.max);
    const scaleRatio = this.#scale / scale;
    this.#scale = scale;
    this.panBy((fixedPoint.x - x) * (1 - scaleRatio), (fixedPoint.y - y) * (1 - scaleRatio));
  }

  /**
   * @param {number} dx In chart coordinates.
   * @param {number} dy
   */
  panBy(dx, dy) {
    if (dx || dy) this.isUserPositioned = true;
    this.#origin = { x: this.#origin.x + dx, y: this.#origin.y + dy };
    this.#updateViewBox();
  }

  /**
   * Pans by the minimum distance that makes `box` visible.
   * @param {Box} box
   */
  panIntoView(box) {
    const visibleBox = this.#getVisibleBox();
    /** @type {(axis: "x" | "y", size: "width" | "height") => number} */
    const getPanDistance = (axis, size) => {
      const [startOffset, endOffset] = [
        box[axis] - visibleBox[axis],
        box[axis] + box[size] - visibleBox[axis] - visibleBox[size],
      ];
      return startOffset < 0 ? startOffset - MARGIN : endOffset > 0 ? endOffset + MARGIN : 0;
    };
    this.panBy(getPanDistance("x", "width"), getPanDistance("y", "height"));
  }

  /**
   * Converts the pointer position of `event` to chart coordinates.
   * @param {MouseEvent} event
   */
  toChartPoint(event) {
    const { left, top } = this.#container.getBoundingClientRect();
    const { x, y } = this.#origin;
    return { x: x + (event.clientX - left) / this.#scale, y: y + (event.clientY - top) / this.#scale };
  }

  /** @param {WheelEvent} event */
  #handleWheel(event) {
    const overflowsVertically = this.#chartBounds.height > this.#getVisibleBox().height;
    if (event.ctrlKey || event.metaKey) this.zoomBy(2 ** (-event.deltaY / 300), this.toChartPoint(event));
    else if (overflowsVertically || event.deltaX) this.panBy(event.deltaX / this.#scale, event.deltaY / this.#scale);
    else return;
    event.preventDefault();
  }

  #updateLayout() {
    if (this.isUserPositioned) this.#updateViewBox();
    else this.fitChart(SCALE_LIMITS.minReadable);
  }

  #getVisibleBox() {
    const { clientWidth, clientHeight } = this.#container;
    return { ...this.#origin, width: clientWidth / this.#scale, height: clientHeight / this.#scale };
  }

  #updateViewBox() {
    const { x, y, width, height } = this.#getVisibleBox();
    this.#svg.setAttribute("viewBox", `${x} ${y} ${width} ${height}`);
  }
}
