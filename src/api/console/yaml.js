// Writing a spec as YAML. The server reads it.

/** @param {unknown} value */
function scalar(value) {
  const isPlain =
    typeof value === "string" && /^[a-z/][\w./-]*$/i.test(value) && !/^(true|false|null|inf|nan)$/i.test(value);
  return isPlain ? value : JSON.stringify(value);
}

/**
 * A script keeps its lines, unless YAML would then change it.
 * @param {string} text
 */
const isBlock = (text) => text.includes("\n") && /^\S/.test(text) && !/[^\t\n -~]|\s\n$|[ \t]$/.test(text);

/**
 * @param {unknown} value
 * @returns {string[]} The value's lines. The first goes beside its key.
 */
function lines(value) {
  if (typeof value === "string" && isBlock(value)) {
    return [value.endsWith("\n") ? "|" : "|-", ...value.replace(/\n$/, "").split("\n")];
  }
  if (!value || typeof value !== "object" || Object.keys(value).length === 0) return [scalar(value)];
  const entry = (/** @type {[string, unknown]} */ [key, item]) => {
    const [first, ...rest] = lines(item);
    const head = Array.isArray(value) ? `- ${first || rest.shift()}` : `${scalar(key)}: ${first}`.trimEnd();
    return [head, ...rest.map((line) => line && `  ${line}`)];
  };
  return ["", ...Object.entries(value).flatMap(entry)];
}

/** @param {object} spec */
export const toYaml = (spec) => `${lines(spec).slice(1).join("\n")}\n`;
