// The box that takes files and folders, uploads them, and lists what was read and what was not.

import { ApiError, call, load, post } from "./api.js";
import { button, failure, fill, h, icon, meter, note, field, select } from "./parts.js";
import { joined, plural, size, whole } from "./words.js";

const AT_ONCE = 4;
const MAX_LISTED = 200;
const NOT_SENT = /^(\.git|\.hg|\.svn|\.venv|node_modules|__pycache__)$/i;
const ENCODINGS = [
  ["", "UTF-8"],
  ["cp1252", "Western European (Windows)"],
  ["cp1250", "Central European (Windows)"],
  ["cp1251", "Cyrillic (Windows)"],
  ["cp1253", "Greek (Windows)"],
  ["cp1254", "Turkish (Windows)"],
  ["cp1255", "Hebrew (Windows)"],
  ["cp1256", "Arabic (Windows)"],
  ["cp932", "Japanese (Shift JIS)"],
  ["gb18030", "Chinese, simplified"],
  ["cp950", "Chinese, traditional"],
  ["cp949", "Korean"],
  ["mac-roman", "Western European (old Mac)"],
  ["utf-16", "UTF-16"],
];

export class Files {
  contents = null; // as GET /v1/uploads/ID gives them
  onChange = () => {};
  #upload = null;
  #storageKey;
  #notSent = new Set();
  #queue = Promise.resolve();
  #waiting = 0;
  #failures = 0;
  #problem = null; // the first since the queue was last empty
  #status = h("div", { role: "status" });
  #list = h("div.stack");

  constructor(name, hint) {
    this.#storageKey = `frlm-upload-${name}`;
    const choose = (label, properties) => {
      const input = h("input", { type: "file", multiple: true, hidden: true, ...properties });
      input.onchange = () => {
        const files = [...input.files].map((file) => [file.webkitRelativePath || file.name, file]);
        input.value = "";
        this.#inTurn(() => this.#add(files));
      };
      return [button(label, () => input.click()), input];
    };
    const box = h(
      "div.drop",
      icon("upload"),
      h("div", h("strong", "Drop files or a folder here"), h("p.quiet", hint)),
      h(
        "div.buttons",
        choose("Choose files"),
        choose("Choose a folder", { webkitdirectory: true }),
      ),
    );
    this.node = h("section.stack", { "aria-label": "Files" }, box, this.#status, this.#list);
    this.node.ondragover = () => box.classList.add("over");
    this.node.ondragleave = () => box.classList.remove("over");
    this.node.ondrop = ({ dataTransfer }) => {
      box.classList.remove("over");
      const dropped = [...dataTransfer.items]
        .filter((item) => item.kind === "file")
        .map((item) => item.webkitGetAsEntry() ?? item.getAsFile());
      this.#inTurn(async () => this.#add((await Promise.all(dropped.map(this.#walk))).flat()));
    };
    this.#upload = JSON.parse(sessionStorage.getItem(this.#storageKey));
    if (this.#upload) this.#inTurn(async () => {});
  }

  /** The upload's id, once all that was dropped has been read. */
  async ready() {
    const before = this.#failures;
    while (this.#waiting) await this.#queue;
    // An answer from part of the files would pass for one from all of them.
    if (this.#failures > before)
      throw new Error("Not all of the files arrived. Add them again, or go on without them.");
    if (!this.contents?.read.length) throw new Error("Add at least one file with text in it.");
    return this.contents.upload;
  }

  get tokens() {
    return this.contents.read.reduce((sum, file) => sum + file.tokens, 0);
  }

  /** Does `change`, and then has the conductor read the files again. */
  #inTurn(change) {
    if (!this.#waiting++) this.#problem = null;
    this.#queue = this.#queue.then(async () => {
      let problem = await change().catch((error) => error);
      try {
        if (this.#upload && this.#waiting === 1) {
          fill(this.#status, h("p.working", "Reading the files…"));
          this.contents = await load(`/uploads/${this.#upload.upload}`);
        }
      } catch (error) {
        if (error.status === 404) this.#remember(null);
        else problem ??= error;
      }
      this.#waiting--;
      if (problem) this.#failures++;
      this.#problem ??= problem;
      fill(this.#status, this.#problem && failure(this.#problem));
      this.#draw();
      this.onChange();
    });
  }

  #remember(upload) {
    this.#upload = upload;
    sessionStorage.setItem(this.#storageKey, JSON.stringify(upload));
    if (upload) return;
    this.contents = null;
    this.#notSent.clear();
  }

  #walk = async (entry) => {
    if (entry instanceof File) return [[entry.name, entry]];
    const path = entry.fullPath.slice(1);
    if (entry.isFile) return [[path, await new Promise((...ends) => entry.file(...ends))]];
    if (NOT_SENT.test(entry.name)) return [[path]];
    const reader = entry.createReader();
    let found = [];
    for (let some; (some = await new Promise((...ends) => reader.readEntries(...ends))).length;)
      found = found.concat(...(await Promise.all(some.map(this.#walk))));
    return found;
  };

  async #add(all) {
    if (this.#upload) await this.#checkKept();
    const files = all.filter(([path]) => {
      const parts = path.split("/");
      const at = parts.findIndex((part) => NOT_SENT.test(part));
      if (at >= 0) this.#notSent.add(parts.slice(0, at + 1).join("/"));
      return at < 0;
    });
    if (!files.length) throw new Error("There was no file in that.");
    if (!this.#upload) this.#remember(await post("/uploads"));
    const { upload, max_bytes, max_files } = this.#upload;
    const total = files.reduce((sum, [, file]) => sum + file.size, 0);
    if (total > max_bytes || files.length > max_files)
      throw new Error(
        `That is ${plural(files.length, "file")} of ${size(total)}, and the page takes ` +
          `${whole(max_files)} files and ${size(max_bytes)}. For more, use the command line.`,
      );
    const left = [...files];
    const failed = [];
    let sent = 0;
    const send = async () => {
      for (let next; (next = left.shift());) {
        const [name, body] = next;
        const text = `Uploading ${plural(files.length, "file")}: ${size(sent)} of ${size(total)}`;
        fill(this.#status, h("p.working", text), meter(sent / total));
        await call("PUT", `/uploads/${upload}/files`, { query: { name }, body }).catch((error) => {
          failed.push([name, error]);
          if (error.status !== 400) failed.push(...left.splice(0).map(([each]) => [each, error]));
        });
        sent += body.size;
      }
    };
    await Promise.all(Array.from({ length: AT_ONCE }, send));
    if (!failed.length) return;
    const [[name, { message }]] = failed;
    const others = failed.length > 1 ? ` and ${plural(failed.length - 1, "other")}` : "";
    throw new ApiError(0, `Could not upload ${name}${others}. ${message}`);
  }

  async #checkKept() {
    await load(`/uploads/${this.#upload.upload}`).catch(
      (error) => error.status === 404 && this.#remember(null),
    );
  }

  async #clear() {
    await call("DELETE", `/uploads/${this.#upload.upload}`);
    this.#remember(null);
  }

  #encodingChooser() {
    const { upload, gaps, encoding } = this.contents;
    if (!encoding && !gaps.some(({ why }) => why.includes("--encoding"))) return null;
    const chooser = select({ "data-key": "encoding" }, ENCODINGS);
    chooser.value = encoding ?? "";
    chooser.onchange = () => {
      const body = { encoding: chooser.value || null };
      this.#inTurn(() => call("PATCH", `/uploads/${upload}`, { body }));
    };
    return field("The text files' encoding", chooser, "It holds for all of them.");
  }

  #draw() {
    if (!this.contents?.names.length) return fill(this.#list);
    const { upload, names, read, skipped, gaps, problem } = this.contents;
    const uploaded = new Set(names);
    const line = (name, about, tone = "quiet") => {
      const remove = () => call("DELETE", `/uploads/${upload}/files`, { query: { name } });
      const removing = () => this.#inTurn(async () => void (await remove()));
      return h(
        "li",
        icon("file"),
        h("span.name", { dir: "auto" }, name),
        h(`span.${tone}`, about),
        uploaded.has(name)
          ? button(icon("close"), removing, { kind: "icon", name: `Remove ${name}` })
          : h("span"),
      );
    };
    const notSent = [...this.#notSent].map((what) => ({ what, why: "a tool's own folder" }));
    const lines = [
      ...gaps.map(({ what, why }) => [what, `Not read in full: ${withoutFlag(why)}`, "wrong"]),
      ...[...skipped, ...notSent].map(({ what, why }) => [what, `Skipped: ${why}`, "doubtful"]),
      ...read.map((file) => [file.name, describe(file)]),
    ];
    const skips = skipped.reduce((sum, each) => sum + each.count, notSent.length);
    const summary = [
      `Read ${plural(read.length, "file")}, about ${plural(this.tokens, "token")}`,
      skips && `${whole(skips)} skipped`,
      gaps.length && `${whole(gaps.length)} not read in full`,
    ];
    const more = lines.length - MAX_LISTED;
    const clear = button("Clear", () => this.#inTurn(() => this.#clear()), { kind: "small" });
    return fill(
      this.#list,
      problem && note("warn", `Nothing can be asked yet: ${withoutFlag(problem)}`),
      this.#encodingChooser(),
      h(
        "div.card.files",
        h("div.bar", h("strong", joined(summary)), clear),
        h(
          "ul",
          { tabIndex: 0, "aria-label": "What was read" },
          lines.slice(0, MAX_LISTED).map((each) => line(...each)),
          more > 0 && h("li.quiet", h("span"), `and ${whole(more)} more`),
        ),
      ),
    );
  }
}

const withoutFlag = (why) =>
  why.replace(/name its encoding, as in --encoding \S+/, "choose its encoding");

const describe = ({ tokens, pages, rows, columns, blanked }) =>
  joined([
    pages && plural(pages, "page"),
    columns && `${plural(rows, "row")}, ${plural(columns.length, "column")}`,
    plural(tokens, "token"),
    blanked && `${plural(blanked, "secret")} blanked`,
  ]);
