// The pilot's side of WebAuthn, in the world of page.js, whose functions it adds to. A page can send
// it anything, but the origin is read here, where no script of the page's reaches.
(() => {
  const pilot = globalThis[Symbol.for("pilot")];
  if (top !== window || !globalThis.PublicKeyCredential || pilot.readRequest) return;
  const MAX_REQUEST_LENGTH = 64 << 10;
  let pending;

  // The pilot adds the bell once it has heard of this document.
  function ring() {
    if (typeof ringPilot === "function") globalThis.ringPilot("");
    else setTimeout(ring, 20);
  }

  function answer(tag, detail) {
    performance.dispatchEvent(new CustomEvent(`passkey-answer-${tag}`, { detail }));
  }

  function checkSite(id = location.hostname) {
    const host = location.hostname;
    if (origin !== location.origin || !/^https?:$/.test(location.protocol))
      throw new DOMException("This document cannot use passkeys.", "NotAllowedError");
    if (/^[\d.]+$|^\[/.test(host))
      throw new DOMException("An address cannot have passkeys.", "SecurityError");
    if (id !== host && !(id.includes(".") && host.endsWith(`.${id}`)))
      throw new DOMException("The relying party ID is not this site's.", "SecurityError");
    return id;
  }

  // The browser's own parser checks the options. Only what is named here is ever acted on.
  function describe(kind, given) {
    const enrols = kind === "enrolment";
    const options = { ...given, extensions: undefined };
    const parsed = enrols
      ? PublicKeyCredential.parseCreationOptionsFromJSON(options)
      : PublicKeyCredential.parseRequestOptionsFromJSON(options);
    if (enrols && !(parsed.user.id.byteLength >= 1 && parsed.user.id.byteLength <= 64))
      throw new TypeError("The user handle must have 1 to 64 bytes.");
    const listed = (enrols ? options.excludeCredentials : options.allowCredentials) ?? [];
    return {
      nonce: crypto.randomUUID(),
      origin,
      kind: enrols ? kind : "sign_in",
      rp_id: checkSite(enrols ? parsed.rp.id : parsed.rpId),
      challenge: `${options.challenge}`,
      credentials: listed.map(({ id }) => `${id}`),
      timeout_ms: parsed.timeout,
      ...(enrols && {
        user_handle: `${options.user.id}`,
        user_name: parsed.user.name,
        user_display_name: parsed.user.displayName,
        algorithms: parsed.pubKeyCredParams.map(({ alg }) => alg),
        roaming: parsed.authenticatorSelection?.authenticatorAttachment === "cross-platform",
        properties: Boolean(given.extensions?.credProps),
      }),
    };
  }

  performance.addEventListener("passkey-request", ({ detail }) => {
    const { tag, kind, publicKey } = JSON.parse(detail);
    try {
      if (pending) throw new DOMException("A request is already pending.", "OperationError");
      const text = JSON.stringify(describe(kind, publicKey));
      if (text.length > MAX_REQUEST_LENGTH) throw new TypeError("The request is too large.");
      pending = { tag, request: JSON.parse(text) };
      ring();
    } catch ({ name, message }) {
      answer(tag, JSON.stringify({ name: name === "EncodingError" ? "TypeError" : name, message }));
    }
  });

  performance.addEventListener("passkey-abort", ({ detail }) => {
    if (!pending || pending.tag !== detail) return;
    pending = undefined;
    ring();
  });

  pilot.readRequest = () => pending?.request;

  pilot.answerRequest = (_, text) => {
    const { nonce, outcome } = JSON.parse(text);
    if (pending?.request.nonce !== nonce) return;
    const { tag } = pending;
    pending = undefined;
    answer(tag, JSON.stringify(outcome));
  };

  function enrol(request) {
    const publicKey = PublicKeyCredential.parseCreationOptionsFromJSON({
      rp: { id: request.rp_id, name: request.rp_id },
      user: { id: request.user_handle, name: "user", displayName: "user" },
      challenge: request.challenge,
      pubKeyCredParams: request.algorithms.map((alg) => ({ type: "public-key", alg })),
      authenticatorSelection: { residentKey: "required", userVerification: "required" },
      extensions: request.properties ? { credProps: true } : {},
    });
    return navigator.credentials.create({ publicKey });
  }

  function signIn({ rp_id, challenge }) {
    const options = { rpId: rp_id, challenge, userVerification: "required" };
    const publicKey = PublicKeyCredential.parseRequestOptionsFromJSON(options);
    return navigator.credentials.get({ publicKey });
  }

  // In a tab of the pilot's own, the only kind that has an authenticator.
  pilot.performRequest = async (_, text) => {
    const request = JSON.parse(text);
    try {
      if (origin !== request.origin) throw new DOMException("It has moved.", "SecurityError");
      const credential = await (request.kind === "enrolment" ? enrol : signIn)(request);
      return { id: credential.id, credential: JSON.stringify(credential) };
    } catch ({ name, message }) {
      return { name, message };
    }
  };
})();
