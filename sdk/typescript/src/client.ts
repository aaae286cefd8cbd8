import type { DescService } from "@bufbuild/protobuf";
import { ChannelHeartbeat } from "./channel_heartbeat.js";
import { CheckBatcher, type CheckSendOptions, type SendDecision, type ToolDecision, toDecision } from "./checks.js";
import { PolicyService } from "./generated/index.js";
import { ServiceAccessors } from "./generated/services.js";
import { Replicas } from "./replicas.js";
import { createServiceClient, type ServiceClient } from "./service_client.js";
import { type CallIdentity, type ClientOptions, overrideSettings, resolveSettings } from "./settings.js";
import { type CallOptions, Transport } from "./transport.js";

/** A client for every RPC of Copse, by service: `client.tree.listBots()`. It connects on first use. */
export class Client extends ServiceAccessors implements Disposable, AsyncDisposable {
  readonly #transport: Transport;
  readonly #ownsConnections: boolean;
  readonly #checkBatcher: CheckBatcher;
  readonly #serviceClients = new Map<DescService, unknown>();

  /**
   * @param address `HOST:PORT`, a URL (`https://` for TLS), or several replicas separated by commas. Default:
   * `COPSE_ADDRESS`, or else `127.0.0.1:7070`.
   */
  constructor(address?: string, options?: ClientOptions);
  /** @internal Shares the connections of `transport`. */
  constructor(transport: Transport);
  constructor(source?: string | Transport, options: ClientOptions = {}) {
    super();
    this.#ownsConnections = !(source instanceof Transport);
    if (source instanceof Transport) {
      this.#transport = source;
    } else {
      const settings = resolveSettings(source, options);
      this.#transport = new Transport(new Replicas(settings.address, settings.tlsCa), settings);
    }
    this.#checkBatcher = new CheckBatcher(this.#transport);
  }

  /**
   * Asks whether `sender` may message `target`. Concurrent checks share one call, and no result is cached. If there is
   * no verdict, it rejects: do not deliver the message then.
   */
  checkSend(sender: string, target: string, options?: CheckSendOptions): Promise<SendDecision> {
    return this.#checkBatcher.checkSend(sender, target, options);
  }

  /** Asks whether `bot` may use `tool`. If there is no verdict, it rejects: do not call the tool then. */
  async checkTool(bot: string, tool: string, options?: CallOptions): Promise<ToolDecision> {
    return toDecision(await this.#transport.callUnary(PolicyService.method.checkTool, { bot, tool }, options));
  }

  /** Keeps the heartbeat of this client's agent in the tree of the channel `channelId`, until the result is disposed. */
  keepHeartbeat(channelId: string): Promise<ChannelHeartbeat> {
    return ChannelHeartbeat.start(this.#transport, channelId);
  }

  /** Returns a client with other options that shares this one's connections. It needs no `close`. */
  withOptions(options: CallIdentity): Client {
    const { replicas, settings } = this.#transport;
    return new Client(new Transport(replicas, overrideSettings(settings, options), this.#transport));
  }

  /** Closes the connections. Calls in flight reject. */
  close(): void {
    if (this.#ownsConnections) this.#transport.replicas.close();
  }

  [Symbol.dispose](): void {
    this.close();
  }

  async [Symbol.asyncDispose](): Promise<void> {
    this.close();
  }

  protected getServiceClient<S extends DescService>(service: S): ServiceClient<S> {
    const createClient = () => createServiceClient(this.#transport, service);
    return this.#serviceClients.getOrInsertComputed(service, createClient) as ServiceClient<S>;
  }
}
