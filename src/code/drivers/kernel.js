// The driver of a JavaScript or TypeScript context, for Node 18 and later. ../internal.h has the
// protocol. Code runs as in a debugger's console, which allows await at the top and declaring a name
// again. That debugger is in this process, and opens no port.
(() => {
  const fs = require("fs");
  const modules = require("module");
  const net = require("net");
  const timers = require("timers");
  const util = require("util");
  const vm = require("vm");
  const session = new (require("inspector").Session)();

  const PIECE_BYTES = 4000;
  const MAX_TEXT_CHARACTERS = 1e6;
  const INTERRUPT_POLL_MS = 25;
  const FORMS = ["html", "markdown", "svg", "png", "jpeg", "pdf", "latex", "json", "javascript"];
  const IMPORT =
    /(?<=^|;)[ \t]*import\b\s*(?:([\w$\s,{}*]+?)\s*from\s*)?("[^"\n]*"|'[^'\n]*')(?:\s*with\s*(\{[^}]*\}))?/gm;
  const typed = process.argv[1] === "typescript";
  const own = { load: (name, options) => import(name, options) };
  let mark = null;
  let abandon = null;
  const watchdog = keepWatchdog();

  // A thread of Node's breaks into code on SIGINT. If it is started and stopped around each run, a
  // signal that comes near either end kills the process, or is kept and strikes the next run. Only
  // the binding that Node's own REPL uses can keep it running.
  function keepWatchdog() {
    const threads = () =>
      fs.existsSync("/proc/self/task") ? fs.readdirSync("/proc/self/task") : [];
    const before = threads();
    let binding;
    try {
      binding = process.binding("contextify");
      binding.startSigintWatchdog();
    } catch {
      return null;
    }
    // Node's hooks would take the signal back whenever a listener comes or goes.
    for (const event of ["newListener", "removeListener"]) {
      for (const hook of process.listeners(event)) {
        process.off(event, hook).on(event, (type) => type === "SIGINT" || hook(type));
      }
    }
    const thread = threads().find((each) => !before.includes(each));
    const isBusy = () => /\) [RD] /.test(`${fs.readFileSync(`/proc/self/task/${thread}/stat`)}`);
    return {
      // A signal that it has yet to look at was meant for an earlier run.
      async catchUp() {
        while (thread && isBusy()) await new Promise((resolve) => timers.setTimeout(resolve, 1));
      },
      // Of a signal that comes while the code awaits, it only keeps a note. Stopping clears that.
      passOn() {
        binding.startSigintWatchdog();
        if (!binding.stopSigintWatchdog()) return;
        abandon?.();
        process.emit("SIGINT", "SIGINT");
      },
    };
  }

  function writeAll(fd, data) {
    for (let at = 0; at < data.length;) {
      try {
        at += fs.writeSync(fd, data, at, data.length - at);
      } catch (error) {
        // A child may have made the pipe one that does not block.
        if (error.code !== "EAGAIN") throw error;
      }
    }
  }

  // A stream that is interrupted while it writes would hold back all later output.
  function writeWithoutState(stream) {
    stream._handle?.setBlocking(true);
    stream.write = (chunk, ...rest) => {
      const encoding = rest.find((each) => typeof each === "string");
      writeAll(stream.fd, Buffer.from(chunk, encoding));
      const done = rest.find((each) => typeof each === "function");
      if (done) process.nextTick(done, null);
      return true;
    };
  }

  function writeLine(fd, letter, data = Buffer.alloc(0)) {
    writeAll(fd, Buffer.concat([Buffer.from(`\x1e${mark}${letter}`), data, Buffer.from("\n")]));
  }

  function announce(letter) {
    writeLine(1, letter);
    writeLine(2, letter);
  }

  function send(message) {
    if (mark === null) return;
    const whole = (key, value) => (typeof value === "string" ? `${Buffer.from(value)}` : value);
    const data = Buffer.from(JSON.stringify(message, whole));
    for (let at = 0; at < data.length; at += PIECE_BYTES) {
      writeLine(1, at ? "+" : "{", data.subarray(at, at + PIECE_BYTES));
    }
    writeLine(1, "}");
  }

  function show(value, main) {
    const text = typeof value === "string" ? value : util.inspect(value, { depth: 4 });
    const cut = text.length > MAX_TEXT_CHARACTERS ? "..." : "";
    const result = { text: text.slice(0, MAX_TEXT_CHARACTERS) + cut, main };
    for (const form of FORMS) {
      const content = value?.[`_repr_${form}_`]?.();
      result[form] = Buffer.isBuffer(content) ? content.toString("base64") : content;
    }
    send({ result });
  }

  function describe(error) {
    if (!util.types.isNativeError(error) && !(error instanceof Error)) {
      const value = typeof error === "string" ? error : util.inspect(error);
      return { name: "Error", value, traceback: `Uncaught ${value}` };
    }
    const lines = `${error.stack}`.split("\n");
    const isFrame = (line) => /^\s+at /.test(line);
    const last = lines.findLastIndex((line) => !isFrame(line) || /\bcell-\d+:/.test(line));
    const traceback = lines.slice(0, last + 1).join("\n");
    return { name: `${error.name}`, value: `${error.message}`, traceback };
  }

  function isWhole(code) {
    try {
      new vm.Script(`async () => {${code}\n}`);
      return true;
    } catch {
      return false;
    }
  }

  function bindings(clause) {
    const [, first, all, named] = /^([\w$]+)?[\s,]*(?:\*\s*as\s+([\w$]+)|\{([^}]*)\})?$/.exec(
      clause,
    );
    const members = [first && `default: ${first}`, named?.replace(/\s+as\s+/g, ": ")];
    const pattern = `{${members.filter(Boolean).join(", ")}}`;
    return [all, (first || named !== undefined) && pattern].filter(Boolean);
  }

  // An import declaration is only rewritten after whole statements, so none in a string ever is.
  function rewriteImports(code) {
    let done = "";
    let from = 0;
    for (const match of code.matchAll(IMPORT)) {
      const [text, clause, name, attributes] = match;
      const before = done + code.slice(from, match.index);
      if (!isWhole(before)) continue;
      const load = `await __cloche.load(${name}${attributes ? `, {with: ${attributes}}` : ""})`;
      const names = clause ? bindings(clause).map((each) => `${each} = ${load}`) : [];
      const statement = names.length ? `const ${names.join(", ")};` : `;void (${load});`;
      done = before + statement.replaceAll("\n", " ") + text.replace(/[^\n]/g, "");
      from = match.index + text.length;
    }
    return done + code.slice(from);
  }

  // The debugger's code has no module of its own for import() to start from. A call is told from the
  // same letters in a string by whether a stray character there breaks the code.
  function rewriteImportCalls(code) {
    for (const { index } of [...code.matchAll(/(?<![\w$.])import(?=\s*\()/g)].reverse()) {
      const replaced = (text) => code.slice(0, index) + text + code.slice(index + "import".length);
      if (!isWhole(replaced("@")) && isWhole(replaced("__cloche.load"))) {
        code = replaced("__cloche.load");
      }
    }
    return code;
  }

  function stripTypes(code) {
    const warn = process.emitWarning;
    process.emitWarning = () => {};
    try {
      return modules.stripTypeScriptTypes(code);
    } catch (error) {
      // An enum, for one, cannot be blanked out; translating moves the lines, so it comes second.
      if (error.code !== "ERR_UNSUPPORTED_TYPESCRIPT_SYNTAX") throw error;
      return modules.stripTypeScriptTypes(code, { mode: "transform" });
    } finally {
      process.emitWarning = warn;
    }
  }

  function postNow(method, parameters) {
    let answer;
    session.post(method, parameters, (error, result) => (answer = result));
    return answer;
  }

  // The debugger speaks of a value by a handle.
  function valueOf({ objectId, value, unserializableValue }) {
    postNow("Runtime.callFunctionOn", {
      objectId: own.handle,
      functionDeclaration: "function (value) { this.value = value; }",
      arguments: [{ objectId, value, unserializableValue }],
    });
    const found = own.value;
    own.value = undefined;
    postNow("Runtime.releaseObjectGroup", { objectGroup: "cell" });
    return found;
  }

  // Settles as the code does, or with null if it is interrupted.
  function evaluate(code, number) {
    return new Promise((resolve, reject) => {
      abandon = () => resolve(null);
      const settle = (error, answer) => {
        if (error) return /terminated/.test(error.message) ? resolve(null) : reject(error);
        const thrown = answer.exceptionDetails;
        if (thrown) return reject(valueOf(thrown.exception ?? { value: thrown.text }));
        Promise.resolve(valueOf(answer.result)).then((value) => resolve({ value }), reject);
      };
      own.start = () => {
        announce("B");
        const source = rewriteImportCalls(rewriteImports(typed ? stripTypes(code) : code));
        const expression = `${source}\n//# sourceURL=cell-${number}`;
        const options = { expression, replMode: true, awaitPromise: true, objectGroup: "cell" };
        session.post("Runtime.evaluate", options, (...args) => setImmediate(settle, ...args));
      };
      try {
        vm.runInThisContext("__cloche.start()", { breakOnSigint: true, displayErrors: false });
      } catch (error) {
        if (error?.code !== "ERR_SCRIPT_EXECUTION_INTERRUPTED") throw error;
        resolve(null);
      }
    });
  }

  function setVariables(variables) {
    const before = variables.map(([name]) => [name, process.env[name]]);
    for (const [name, value] of variables) {
      if (value === undefined) delete process.env[name];
      else process.env[name] = value;
    }
    return before;
  }

  async function run([newMark, number, code, ...variables]) {
    mark = newMark;
    if (typed && !modules.stripTypeScriptTypes) {
      return send({ refusal: `its node is ${process.version}; stripping types takes v22.13` });
    }
    const before = setVariables(variables.map((each) => /^([^=]*)=(.*)$/s.exec(each).slice(1)));
    await watchdog?.catchUp();
    const polling = watchdog && timers.setInterval(watchdog.passOn, INTERRUPT_POLL_MS);
    try {
      const outcome = await evaluate(code, number);
      const error = { name: "Interrupted", value: "the code was interrupted", traceback: "" };
      if (!outcome) send({ error, interrupted: true });
      else if (outcome.value !== undefined) show(outcome.value, true);
    } catch (error) {
      send({ error: describe(error) });
    }
    timers.clearInterval(polling);
    abandon = null;
    setVariables(before);
    // A rejection that nothing handles is reported by then.
    await new Promise(setImmediate);
    announce("E");
    mark = null;
  }

  // Code and its children get an empty stdin. Node has no dup(), but a pipe can be opened again.
  function takeInput() {
    if (!fs.fstatSync(0).isFIFO() || !fs.existsSync("/proc/self/fd/0")) return process.stdin;
    const fd = fs.openSync("/proc/self/fd/0", "r");
    fs.closeSync(0);
    fs.openSync("/dev/null", "r");
    return new net.Socket({ fd, readable: true, writable: false });
  }

  async function serve() {
    let fields = [];
    let held = [];
    for await (let block of takeInput()) {
      for (let end; (end = block.indexOf(0)) >= 0; block = block.subarray(end + 1)) {
        const field = `${Buffer.concat([...held, block.subarray(0, end)])}`;
        held = [];
        if (field || fields.length < 3) fields.push(field);
        else fields = (await run(fields), []);
      }
      held.push(block);
    }
    process.exit(0);
  }

  delete process.env.CLOCHE_KERNEL;
  process.argv.length = 1;
  process.execArgv = [];
  [process.stdout, process.stderr].forEach(writeWithoutState);
  process.on("SIGINT", () => abandon?.());
  // It would open the debugger's port.
  process.on("SIGUSR1", () => {});
  process.on("uncaughtException", (error) => console.error(describe(error).traceback));
  Object.defineProperty(globalThis, "__cloche", { value: own });
  globalThis.display = (...values) => values.forEach((value) => show(value, false));
  session.connect();
  own.handle = postNow("Runtime.evaluate", { expression: "__cloche" }).result.objectId;
  serve();
})();
