// What a page finds as navigator.credentials. This runs in the page's own world, so it is no guard:
// it only words a request for ceremony.js, in the top frame, and the answer for the page.
(() => {
  if (!globalThis.PublicKeyCredential) return;
  const { parse, stringify } = JSON;
  const REFUSED = "The operation either timed out or was not allowed.";

  function encode(_, value) {
    const bytes = ArrayBuffer.isView(value)
      ? new Uint8Array(value.buffer, value.byteOffset, value.byteLength)
      : Object.prototype.toString.call(value) === "[object ArrayBuffer]" && new Uint8Array(value);
    if (!bytes) return value;
    const text = btoa(Array.from(bytes, (byte) => String.fromCharCode(byte)).join(""));
    return text.replaceAll("+", "-").replaceAll("/", "_").replaceAll("=", "");
  }

  function decode(text) {
    if (typeof text !== "string") return null;
    const bytes = atob(text.replaceAll("-", "+").replaceAll("_", "/"));
    return Uint8Array.from(bytes, (byte) => byte.charCodeAt(0)).buffer;
  }

  function instance(type, members) {
    const described = Object.entries(members).map(([name, value]) => [name, { value }]);
    return Object.create(type.prototype, Object.fromEntries(described));
  }

  function credentialOf(text) {
    const { id, type, authenticatorAttachment, clientExtensionResults, response } = parse(text);
    const clientDataJSON = decode(response.clientDataJSON);
    return instance(PublicKeyCredential, {
      id,
      type,
      authenticatorAttachment,
      rawId: decode(id),
      getClientExtensionResults: () => ({ ...clientExtensionResults }),
      toJSON: () => parse(text),
      response: response.attestationObject
        ? instance(AuthenticatorAttestationResponse, {
            clientDataJSON,
            attestationObject: decode(response.attestationObject),
            getAuthenticatorData: () => decode(response.authenticatorData),
            getPublicKey: () => decode(response.publicKey),
            getPublicKeyAlgorithm: () => response.publicKeyAlgorithm,
            getTransports: () => [...response.transports],
          })
        : instance(AuthenticatorAssertionResponse, {
            clientDataJSON,
            authenticatorData: decode(response.authenticatorData),
            signature: decode(response.signature),
            userHandle: decode(response.userHandle),
          }),
    });
  }

  // Not the window, whose listeners document.open() removes.
  function findChannel() {
    try {
      return top.performance;
    } catch {
      throw new DOMException("A frame of another origin cannot use passkeys.", "NotAllowedError");
    }
  }

  function ask(kind, { publicKey, signal, mediation }) {
    return new Promise((resolve, reject) => {
      signal?.throwIfAborted();
      signal?.addEventListener("abort", () => reject(signal.reason));
      // Nobody picks a passkey from a field's suggestions, and none is made unasked.
      if (mediation === "conditional" && kind === "sign_in") return;
      if (mediation === "conditional") throw new DOMException(REFUSED, "NotAllowedError");
      const channel = findChannel();
      const tag = crypto.randomUUID();
      const send = (type, detail) => channel.dispatchEvent(new CustomEvent(type, { detail }));
      const hear = ({ detail }) => {
        const { credential, name, message = REFUSED } = parse(detail);
        if (credential) resolve(credentialOf(credential));
        else
          reject(name === "TypeError" ? new TypeError(message) : new DOMException(message, name));
      };
      channel.addEventListener(`passkey-answer-${tag}`, hear, { once: true });
      signal?.addEventListener("abort", () => send("passkey-abort", tag));
      send("passkey-request", stringify({ tag, kind, publicKey }, encode));
    });
  }

  function replace(owner, name, apply) {
    if (owner[name]) owner[name] = new Proxy(owner[name], { apply });
  }

  for (const [name, kind] of Object.entries({ create: "enrolment", get: "sign_in" }))
    replace(CredentialsContainer.prototype, name, (native, self, args) =>
      args[0]?.publicKey ? ask(kind, args[0]) : Reflect.apply(native, self, args),
    );
  replace(PublicKeyCredential, "isUserVerifyingPlatformAuthenticatorAvailable", async () => true);
  replace(PublicKeyCredential, "isConditionalMediationAvailable", async () => false);
  replace(PublicKeyCredential, "getClientCapabilities", async () => ({
    conditionalCreate: false,
    conditionalGet: false,
    "extension:credProps": true,
    hybridTransport: false,
    passkeyPlatformAuthenticator: true,
    relatedOrigins: false,
    userVerifyingPlatformAuthenticator: true,
  }));
})();
