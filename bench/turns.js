// @ts-check

/**
 * Has the jobs take turns, and prints the median time of each as JSON.
 * @param {Record<string, () => Promise<unknown>>} jobs
 * @param {number} rounds
 * @param {number} count how often a job is done in its turn
 */
export async function printMedians(jobs, rounds, count) {
  /** @type {Record<string, number[]>} */
  const times = {};
  for (let round = 0; round < rounds; round++) {
    for (const [name, job] of Object.entries(jobs)) {
      const start = performance.now();
      for (let done = 0; done < count; done++) await job();
      (times[name] ??= []).push((performance.now() - start) / count);
    }
  }
  const medians = Object.entries(times).map(([name, each]) => [
    name,
    each.sort((a, b) => a - b)[each.length >> 1],
  ]);
  console.log(JSON.stringify(Object.fromEntries(medians)));
}
