// The gRPC channels to the replicas at a client's address, and failover between them.

import { readFileSync } from "node:fs";
import { isIP } from "node:net";
import { checkServerIdentity, createSecureContext, getCACertificates } from "node:tls";
import * as grpc from "@grpc/grpc-js";

const CHANNEL_OPTIONS: grpc.ChannelOptions = {
  "grpc.max_receive_message_length": -1,
  "grpc-node.flow_control_window": 4 << 20,
  // The default maximum, 2 minutes, exceeds a host's heartbeat timeout.
  "grpc.initial_reconnect_backoff_ms": 100,
  "grpc.max_reconnect_backoff_ms": 1000,
  "grpc.dns_min_time_between_resolutions_ms": 1000,
  // Detects a connection that was dropped without a reset.
  "grpc.keepalive_time_ms": 10_000,
  "grpc.keepalive_timeout_ms": 10_000,
  // Balances calls between the addresses of one DNS name.
  "grpc.service_config": JSON.stringify({ loadBalancingConfig: [{ round_robin: {} }] }),
  "grpc.service_config_disable_resolution": 1,
  "grpc.use_local_subchannel_pool": 1,
  "grpc.enable_retries": 0,
  "grpc.enable_channelz": 0,
  // Like the command line, ignores `http_proxy`, which would expose a plaintext token to the proxy.
  "grpc.enable_http_proxy": 0,
};

interface Target {
  /** A DNS name or an IP address, without brackets. */
  readonly host: string;
  /** `HOST:PORT`. */
  readonly authority: string;
  readonly isTls: boolean;
}

/** Parses comma-separated entries, each `HOST:PORT` or an `http://` or `https://` URL. */
export function parseAddress(address: string): Target[] {
  return address.split(",").map((entry) => {
    const pattern = /^(?:(?<scheme>https?):\/\/)?(?<host>\[[\da-f:.]+\]|[\w.-]+)(?::(?<port>\d+))?\/?$/;
    const { scheme, host, port: portText } = pattern.exec(entry.trim().toLowerCase())?.groups ?? {};
    const port = Number(portText ?? (scheme && (scheme === "https" ? 443 : 80)));
    if (!host || !(port >= 1 && port <= 65_535)) {
      throw new TypeError(`address ${JSON.stringify(entry)} is neither HOST:PORT nor an http:// or https:// URL`);
    }
    return { host: host.replace(/^\[|\]$/g, ""), authority: `${host}:${port}`, isTls: scheme === "https" };
  });
}

function createStub({ host, authority, isTls }: Target, tlsCa: string): grpc.Client {
  const target = `dns:///${authority}`;
  if (!isTls) return new grpc.Client(target, grpc.credentials.createInsecure(), CHANNEL_OPTIONS);
  const ca = [...getCACertificates("default"), ...getCACertificates("system")];
  if (tlsCa) {
    const certificates = readFileSync(tlsCa, "utf8");
    if (!certificates.includes("-----BEGIN CERTIFICATE-----")) throw new Error(`tlsCa ${tlsCa} has no PEM certificate`);
    ca.push(certificates);
  }
  const credentials = grpc.credentials.createFromSecureContext(createSecureContext({ ca }), {
    checkServerIdentity: (_serverName, certificate) => checkServerIdentity(host, certificate),
  });
  // Node.js rejects an IP address as the TLS server name. The certificate is still verified against `host`.
  const serverNameOptions = isIP(host) && {
    "grpc.ssl_target_name_override": "ip-address.invalid",
    "grpc.default_authority": authority,
  };
  return new grpc.Client(target, credentials, { ...CHANNEL_OPTIONS, ...serverNameOptions });
}

/** Sends calls to one replica until a call to it fails, and then to the next one that is connected. */
export class Replicas {
  readonly #stubs: grpc.Client[];
  #currentIndex: number;
  /** Cancels each call in flight. */
  readonly activeCalls = new Set<{ cancel(): void }>();
  #isClosed = false;

  constructor(address: string, tlsCa: string) {
    this.#stubs = parseAddress(address).map((target) => createStub(target, tlsCa));
    this.#currentIndex = Math.floor(Math.random() * this.#stubs.length);
  }

  /**
   * Returns the stub for the next call. Returns undefined while there are several replicas and none has connected or
   * all failed yet, because a call to an unresponsive one would use up its deadline.
   */
  pickStub(): grpc.Client | undefined {
    this.checkOpen();
    if (this.#stubs.length === 1) return this.#stubs[0];
    let isConnecting = false;
    for (let offset = 0; offset < this.#stubs.length; offset++) {
      const index = (this.#currentIndex + offset) % this.#stubs.length;
      const state = this.#stubs[index]?.getChannel().getConnectivityState(true);
      if (state === grpc.connectivityState.READY) {
        this.#currentIndex = index;
        return this.#stubs[index];
      }
      isConnecting ||= state !== grpc.connectivityState.TRANSIENT_FAILURE;
    }
    return isConnecting ? undefined : this.#stubs[this.#currentIndex];
  }

  /** Records a transient failure of a call on `stub`. */
  recordFailure(stub: grpc.Client): void {
    if (stub === this.#stubs[this.#currentIndex]) this.#currentIndex = (this.#currentIndex + 1) % this.#stubs.length;
  }

  checkOpen(): void {
    if (this.#isClosed) throw new Error("the Copse client is closed");
  }

  close(): void {
    this.#isClosed = true;
    for (const call of this.activeCalls) call.cancel();
    for (const stub of this.#stubs) stub.close();
  }
}
