// Derives a typed method for each RPC of a service from its descriptor.

import type { DescMethod, DescService, Message } from "@bufbuild/protobuf";
import type { CallOptions, RequestOf, ResponseOf, Transport } from "./transport.js";
import { isWatch, watchWithResume } from "./watch.js";

type RequestStream<M extends DescMethod> = Iterable<RequestOf<M>> | AsyncIterable<RequestOf<M>>;

type ItemOf<Response> = {
  [Key in Exclude<keyof Response, "omitted" | "$unknown">]-?: Response[Key] extends (infer Item)[] ? Item : never;
}[Exclude<keyof Response, "omitted" | "$unknown">];

interface Paging<M extends DescMethod> {
  /** Yields the items of every page. Each page is requested when it is needed. */
  items(request?: RequestOf<M>, options?: CallOptions): AsyncGenerator<ItemOf<ResponseOf<M>>, void>;
  /** Yields the response for each page. */
  pages(request?: RequestOf<M>, options?: CallOptions): AsyncGenerator<ResponseOf<M>, void>;
}

type MethodClient<M extends DescMethod> = {
  unary: ((request?: RequestOf<M>, options?: CallOptions) => Promise<ResponseOf<M>>) &
    (ResponseOf<M> extends { nextPageToken: string } ? Paging<M> : unknown);
  server_streaming: (request?: RequestOf<M>, options?: CallOptions) => AsyncGenerator<ResponseOf<M>, void>;
  client_streaming: (requests: RequestStream<M>, options?: CallOptions) => Promise<ResponseOf<M>>;
  bidi_streaming: (requests: RequestStream<M>, options?: CallOptions) => AsyncGenerator<ResponseOf<M>, void>;
}[M["methodKind"]];

/** One method for each RPC of the service `S`. */
export type ServiceClient<S extends DescService> = {
  readonly [Name in keyof S["method"]]: MethodClient<S["method"][Name]>;
};

export function createServiceClient<S extends DescService>(transport: Transport, service: S): ServiceClient<S> {
  const entries = service.methods.map((method) => [method.localName, createMethodClient(transport, method)]);
  return Object.fromEntries(entries);
}

function createMethodClient(transport: Transport, method: DescMethod): unknown {
  switch (method.methodKind) {
    case "unary": {
      const callMethod = (request = {}, options?: CallOptions) => transport.callUnary(method, request, options);
      return "nextPageToken" in method.output.field
        ? Object.assign(callMethod, createPaging(transport, method))
        : callMethod;
    }
    case "server_streaming":
      return (request = {}, options?: CallOptions) =>
        isWatch(method)
          ? watchWithResume(transport, method, request, options)
          : transport.callStream(method, [request], options);
    case "client_streaming":
      return async (requests: RequestStream<DescMethod>, options?: CallOptions) =>
        (await Array.fromAsync(transport.callStream(method, requests, options)))[0];
    case "bidi_streaming":
      return (requests: RequestStream<DescMethod>, options?: CallOptions) =>
        transport.callStream(method, requests, options);
  }
}

function createPaging(transport: Transport, method: DescMethod): Record<keyof Paging<DescMethod>, unknown> {
  const itemsField = method.output.fields.find((field) => field.fieldKind === "list")?.localName ?? "";
  async function* listPages(request: { pageToken?: string } = {}, options?: CallOptions): AsyncGenerator<Message> {
    let { pageToken } = request;
    do {
      const page = await transport.callUnary(method, { ...request, pageToken }, options);
      pageToken = Reflect.get(page, "nextPageToken") as string;
      yield page;
    } while (pageToken);
  }
  async function* listItems(request?: object, options?: CallOptions): AsyncGenerator<unknown> {
    for await (const page of listPages(request, options)) yield* Reflect.get(page, itemsField) as unknown[];
  }
  return { pages: listPages, items: listItems };
}
