// The workflow being edited: the JSON form of `copse.v1.Workflow`, mutated in place.
// An "item" is the workflow, a node or an edge.
// An edge references its source and target node objects instead of their ids, so it stays valid when an id changes.

/** @typedef {Record<string, any>} Message A workflow, a node or an edge. */
/** @typedef {{x: number, y: number}} Point */

/** Creates the initial fields of each edge kind. */
const EDGE_DEFAULTS = {
  plain: () => ({}),
  when: () => ({ when: {} }),
  otherwise: () => ({ when: { otherwise: true } }),
  loop: () => ({ loop: {} }),
  on_fail: () => ({ on_fail: {} }),
};

/** @typedef {keyof typeof EDGE_DEFAULTS} EdgeKind */

export class Draft {
  /** @param {Message} workflow Deep-copied, so the argument is not modified. */
  constructor(workflow) {
    /** @type {Message} */
    this.workflow = { nodes: [], edges: [], ...structuredClone(workflow) };
    const nodesById = new Map(this.nodes.map((node) => [node.id, node]));
    for (const edge of this.edges) {
      edge.source = nodesById.get(edge.source);
      edge.target = nodesById.get(edge.target);
    }
  }

  /** @returns {Message[]} */
  get nodes() {
    return this.workflow.nodes;
  }

  /** @returns {Message[]} */
  get edges() {
    return this.workflow.edges;
  }

  /**
   * Returns the workflow in the API's format, in which edges reference nodes by id.
   * @returns {Message}
   */
  toJSON() {
    const edges = this.edges.map((edge) => ({ ...edge, source: edge.source.id, target: edge.target.id }));
    return { ...this.workflow, edges };
  }

  /**
   * Copies the values of `storedWorkflow` into the existing item objects. `storedWorkflow` must be this draft as the
   * server saved it, with whitespace trimmed and defaults filled in.
   * @param {Message} storedWorkflow
   */
  applyStoredValues(storedWorkflow) {
    const { nodes, edges, ...settings } = new Draft(storedWorkflow).workflow;
    /** @type {(item: Message, values: Message) => Message} */
    const replaceFields = (item, values) => {
      for (const key of Object.keys(item)) delete item[key];
      return Object.assign(item, values);
    };
    replaceFields(this.workflow, {
      ...settings,
      nodes: this.nodes.map((node, index) => replaceFields(node, nodes[index])),
      edges: this.edges.map((edge, index) =>
        replaceFields(edge, { ...edges[index], source: edge.source, target: edge.target }),
      ),
    });
  }

  /** @param {Message} item */
  hasItem(item) {
    return item === this.workflow || this.nodes.includes(item) || this.edges.includes(item);
  }

  /** Serializes the fields that the chart displays. Omits numeric fields whose text is not yet a valid number. */
  toChartJson() {
    const nodes = this.nodes.map(
      ({ id, name, role, position, approval, command, workflow, wait, assignee, for_each }) => {
        return { id, name, role, position, approval: approval && {}, command, workflow, wait, assignee, for_each };
      },
    );
    return JSON.stringify({ nodes, edges: this.toJSON().edges }, (key, value) =>
      ["max", "x", "y"].includes(key) && typeof value !== "number" ? undefined : value,
    );
  }

  /**
   * @param {"step" | "approval"} kind
   * @param {Message} [predecessor] If given, an edge is added from this node to the new node.
   */
  addNode(kind, predecessor) {
    let number = 1;
    while (this.nodes.some((node) => node.id === `${kind}-${number}`)) number++;
    const id = `${kind}-${number}`;
    const node = kind === "step" ? { id, name: `Step ${number}` } : { id, name: `Approval ${number}`, approval: {} };
    this.nodes.push(node);
    if (predecessor) this.addEdge(predecessor, node);
    return node;
  }

  /**
   * Adds an edge. If `source` is reachable from `target`, the new edge is a loop edge.
   * @param {Message} source
   * @param {Message} target
   */
  addEdge(source, target) {
    const downstream = new Set([target]);
    const forwardEdges = this.edges.filter((edge) => !edge.loop && !edge.on_fail);
    for (const node of downstream) {
      for (const edge of forwardEdges) if (edge.source === node) downstream.add(edge.target);
    }
    const edge = { source, target, ...EDGE_DEFAULTS[downstream.has(source) ? "loop" : "plain"]() };
    this.edges.push(edge);
    return edge;
  }

  /** @param {Message} item An edge or a node. Removing a node also removes its edges. */
  removeItem(item) {
    this.workflow.nodes = this.nodes.filter((node) => node !== item);
    this.workflow.edges = this.edges.filter((edge) => ![edge, edge.source, edge.target].includes(item));
  }

  /**
   * Returns the item of this draft that corresponds to `item` of an earlier draft, or the workflow if there is none.
   * @param {Message} item
   */
  findCounterpart(item) {
    /** @param {Message} candidate */
    const getIdentityKey = (candidate) =>
      JSON.stringify([
        candidate.id,
        candidate.source?.id,
        candidate.target?.id,
        getEdgeKind(candidate),
        candidate.when,
      ]);
    const counterpart = item.nodes
      ? undefined
      : [...this.nodes, ...this.edges].find((candidate) => getIdentityKey(candidate) === getIdentityKey(item));
    return counterpart ?? this.workflow;
  }
}

/** @param {Message} node */
export function getDisplayName(node) {
  return String(node.name || node.id || "(no name)");
}

/**
 * @param {Message} edge
 * @returns {EdgeKind}
 */
export function getEdgeKind(edge) {
  if (edge.loop) return "loop";
  if (edge.on_fail) return "on_fail";
  if (!edge.when) return "plain";
  return edge.when.otherwise ? "otherwise" : "when";
}

/**
 * The fields that each edge had under its previous kinds, so that switching back to a kind restores them.
 * @type {WeakMap<Message, Partial<Record<EdgeKind, Message>>>}
 */
const savedFieldsByEdge = new WeakMap();

/**
 * @param {Message} edge
 * @param {EdgeKind} kind
 */
export function setEdgeKind(edge, kind) {
  const { source, target, ...kindFields } = edge;
  const fieldsByKind = { ...savedFieldsByEdge.get(edge), [getEdgeKind(edge)]: kindFields };
  savedFieldsByEdge.set(edge, fieldsByKind);
  for (const key of Object.keys(kindFields)) delete edge[key];
  Object.assign(edge, fieldsByKind[kind] ?? EDGE_DEFAULTS[kind]());
}

/** @param {string} path A field path, such as `inputs[0].name`. */
const splitPath = (path) => path.split(/[.[\]]+/).filter(Boolean);

/**
 * @param {Message} message
 * @param {string} path
 * @returns {any}
 */
export function getField(message, path) {
  return splitPath(path).reduce((value, key) => value?.[key], message);
}

/**
 * @param {Message} message
 * @param {string} path
 * @param {unknown} value `undefined` clears the field.
 */
export function setField(message, path, value) {
  const keys = splitPath(path);
  const lastKey = keys.pop() ?? "";
  let parent = message;
  for (const key of keys) {
    parent[key] ??= {};
    parent = parent[key];
  }
  if (value === undefined) delete parent[lastKey];
  else parent[lastKey] = value;
  // These messages have no meaning when empty, unlike `approval` and `loop`.
  for (const key of ["position", "wait", "for_each", "retry", "budget"]) if (isEmpty(message[key])) delete message[key];
  if (isEmpty(message.loop?.until)) delete message.loop.until;
}

/** @param {Message | undefined} message */
function isEmpty(message) {
  return message !== undefined && Object.keys(message).length === 0;
}
