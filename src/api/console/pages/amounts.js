// Amounts of CPUs, memory and GPUs.

import { rounded } from "../text.js";

/** @type {Record<ResourceField, { name: string, unit: number, suffix: string }>} */
export const RESOURCES = {
  gpuMilli: { name: "GPUs", unit: 1000, suffix: "" },
  cpuMilli: { name: "CPUs", unit: 1000, suffix: "" },
  memoryMib: { name: "Memory", unit: 1024, suffix: " GiB" },
};
export const FIELDS = /** @type {ResourceField[]} */ (Object.keys(RESOURCES));

/**
 * @param {Resources | undefined} resources
 * @param {ResourceField} field
 */
export const amount = (resources, field) => Number(resources?.[field] ?? 0);

/**
 * @param {number} value
 * @param {ResourceField} field
 */
export const inUnits = (value, field) => rounded(value / RESOURCES[field].unit) + RESOURCES[field].suffix;

/** Such as "1 GPU, 4 CPUs, 8 GiB". @param {Resources} [resources] */
export function size(resources) {
  const part = (/** @type {ResourceField} */ field) => {
    const { name, suffix } = RESOURCES[field];
    return (inUnits(amount(resources, field), field) + (suffix ? "" : ` ${name}`)).replace(/^(1 .PU)s$/, "$1");
  };
  return FIELDS.filter((field) => amount(resources, field) > 0)
    .map(part)
    .join(", ");
}
