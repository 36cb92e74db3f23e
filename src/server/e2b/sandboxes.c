/* The control API's routes for sandboxes. */
#include "server/e2b/internal.h"

enum { MAX_FORKS = 100 };
#define LAST_SECOND (LASTING_MS / 1000 - 1)

static PARLEY_HANDLER(get)
{
    int r = sandbox_find(self, err);
    return r < 0 ? r : parley_answer(self, 200, view_details(self, self->sandbox), err);
}

static PARLEY_HANDLER(kill_sandbox)
{
    if (sandbox_find(self, err) < 0 ||
        !parley_ask(self, "sandbox.remove",
                    json_pack("{s:s,s:b}", "sandbox", sandbox_id(self), "force", true), err))
        return negative(err->code);
    return parley_acknowledge(self, 204);
}

static PARLEY_HANDLER(set_retention)
{
    return sandbox_find(self, err) < 0 || refuse_retention(self, err) < 0
               ? negative(err->code)
               : parley_acknowledge(self, 204);
}

/* A copy that has been made is reported whatever else fails, so that it is not made again. */
static json_t *describe_copy(struct parley *self, const json_t *copy, int64_t timeout_ms)
{
    struct cloche_error error;
    json_t *handle =
        deadline_set(self, copy, timeout_ms, &error) ? view_handle(self, copy, &error) : NULL;
    return handle ? json_pack("{s:O}", "sandbox", handle)
                  : json_pack("{s:{s:i,s:s}}", "error", "code", (int)error_status(&error),
                              "message", error.message);
}

static PARLEY_HANDLER(fork_sandbox)
{
    int64_t timeout_ms = 0;
    int64_t count = get_member(self->body, "count") ? get_integer(self->body, "count", 0) : 1;
    if (count < 1 || count > MAX_FORKS)
        return error_invalid(err, "count", "count: give a number from 1 to %d", MAX_FORKS);
    if (read_timeout(self, &timeout_ms, err) < 0 || sandbox_find(self, err) < 0)
        return negative(err->code);
    if (standing_of(self->sandbox) == STANDING_PAUSED)
        return error_typed(err, -EBUSY, "conflict", "the sandbox is paused; resume it first");
    json_t *made = parley_ask(
        self, "sandbox.fork",
        json_pack("{s:s,s:I}", "sandbox", sandbox_id(self), "count", (json_int_t)count), err);
    if (!made)
        return negative(err->code);
    json_t *copies = json_array();
    size_t i = 0;
    json_t *copy = NULL;
    json_array_foreach(get_member(made, "items"), i, copy)
        add_item(copies, describe_copy(self, copy, timeout_ms));
    return parley_answer(self, 201, copies, err);
}

static json_t *describe_sample(const json_t *sample)
{
    int64_t cpu_count = GREATER(get_integer(sample, "cpu_count", 1), 1);
    double share = json_number_value(get_member(sample, "cpu_percent")) / (double)cpu_count;
    return json_pack(
        "{s:O,s:I,s:I,s:f,s:O,s:O,s:O,s:O,s:O}", "timestamp", get_member(sample, "time"),
        "timestampUnix", (json_int_t)(time_in(sample, "time") / 1000), "cpuCount",
        (json_int_t)cpu_count, "cpuUsedPct", LESSER(share, 100.0), "memUsed",
        get_member(sample, "memory_used_bytes"), "memTotal",
        get_member(sample, "memory_limit_bytes"), "memCache",
        get_member(sample, "memory_cache_bytes"), "diskUsed", get_member(sample, "disk_used_bytes"),
        "diskTotal", get_member(sample, "disk_total_bytes"));
}

static PARLEY_HANDLER(get_metrics)
{
    int64_t start = 0;
    int64_t end = LAST_SECOND;
    if (parley_number(self, "start", 0, LAST_SECOND, &start, err) < 0 ||
        parley_number(self, "end", 0, LAST_SECOND, &end, err) < 0 || sandbox_find(self, err) < 0)
        return negative(err->code);
    json_t *samples =
        parley_ask(self, "sandbox.samples",
                   json_pack("{s:s,s:o,s:o}", "sandbox", sandbox_id(self), "since",
                             time_to_json(start * 1000), "until", time_to_json(end * 1000 + 999)),
                   err);
    /* They go with a sandbox's memory. */
    if (!samples && err->code != -ESRCH)
        return negative(err->code);
    json_t *metrics = json_array();
    size_t i = 0;
    json_t *sample = NULL;
    json_array_foreach(get_member(samples, "items"), i, sample)
        add_item(metrics, describe_sample(sample));
    return parley_answer(self, 200, metrics, err);
}

const struct dialect_route sandbox_routes[] = {
    { "POST /v2/sandboxes", "e2b.create", sandbox_create },
    { "POST /sandboxes", "e2b.create", sandbox_create },
    { "GET /v2/sandboxes", "e2b.list", sandbox_list },
    { "GET /sandboxes", "e2b.list", sandbox_list },
    { "GET /sandboxes/{id}", "e2b.get", get },
    { "DELETE /sandboxes/{id}", "e2b.kill", kill_sandbox },
    { "POST /v2/sandboxes/{id}/connect", "e2b.connect", sandbox_connect },
    { "POST /sandboxes/{id}/connect", "e2b.connect", sandbox_connect },
    { "POST /sandboxes/{id}/resume", "e2b.connect", sandbox_connect },
    { "POST /sandboxes/{id}/timeout", "e2b.timeout", sandbox_set_timeout },
    { "POST /sandboxes/{id}/pause", "e2b.pause", sandbox_pause },
    { "PUT /sandboxes/{id}/paused-retention", "e2b.retention", set_retention },
    { "POST /sandboxes/{id}/fork", "e2b.fork", fork_sandbox },
    { "GET /sandboxes/{id}/metrics", "e2b.metrics", get_metrics },
    { "PUT /sandboxes/{id}/network", "e2b.network", network_update },
    { 0 },
};
