/* The server's own figures, in Prometheus's text format. Every label comes from our own tables. */
#include "base/clock.h"
#include "model/units.h"
#include "server/door/door.h"

static const int64_t bounds_ms[] = { 1, 5, 10, 25, 50, 100, 250, 1000, 5000, 30000 };

static void add(json_t *object, const char *key, int64_t amount)
{
    set_integer(object, key, get_integer(object, key, 0) + amount);
}

void visit_count(const struct visit *visit)
{
    int64_t took_us = GREATER(clock_wall_us() - visit->exchange->started_us, 0);
    size_t bucket = 0;
    while (bucket < ARRAY_SIZE(bounds_ms) && took_us > bounds_ms[bucket] * 1000)
        bucket++;
    pthread_mutex_lock(&visit->server->mutex);
    json_t *tally = member_or_new(visit->server->tallies, visit->label, json_object);
    add(member_or_new(tally, "statuses", json_object), integer_format(visit->exchange->status).text,
        1);
    add(tally, integer_format((int64_t)bucket).text, 1);
    add(tally, "sum_us", took_us);
    pthread_mutex_unlock(&visit->server->mutex);
}

static void introduce(struct buffer *out, const char *name, const char *type, const char *help)
{
    buffer_add_format(out, "# HELP cloche_%s %s\n# TYPE cloche_%s %s\n", name, help, name, type);
}

static void write_value(struct buffer *out, const char *name, const char *type, const char *help,
                        int64_t value)
{
    introduce(out, name, type, help);
    buffer_add_format(out, "cloche_%s %s\n", name, integer_format(value).text);
}

static void write_histogram(struct buffer *out, const char *label, const json_t *tally)
{
#define SERIES(suffix) "cloche_request_duration_seconds_" suffix "{operation=\"%s\""
    int64_t count = 0;
    for (size_t i = 0; i <= ARRAY_SIZE(bounds_ms); i++) {
        count += get_integer(tally, integer_format((int64_t)i).text, 0);
        if (i < ARRAY_SIZE(bounds_ms))
            buffer_add_format(out, SERIES("bucket") ",le=\"%g\"} %s\n", label,
                              (double)bounds_ms[i] / 1000, integer_format(count).text);
    }
    buffer_add_format(out, SERIES("bucket") ",le=\"+Inf\"} %s\n", label,
                      integer_format(count).text);
    buffer_add_format(out, SERIES("sum") "} %.6f\n", label,
                      (double)get_integer(tally, "sum_us", 0) / 1e6);
    buffer_add_format(out, SERIES("count") "} %s\n", label, integer_format(count).text);
}

static void write_requests(struct buffer *out, json_t *tallies)
{
    const char *label = NULL;
    json_t *tally = NULL;
    introduce(out, "requests_total", "counter",
              "Requests that have ended; 0 is one without a reply.");
    json_object_foreach(tallies, label, tally) {
        const char *status = NULL;
        json_t *count = NULL;
        json_object_foreach(get_member(tally, "statuses"), status, count)
            buffer_add_format(out, "cloche_requests_total{operation=\"%s\",status=\"%s\"} %s\n",
                              label, status, integer_format(json_integer_value(count)).text);
    }
    introduce(out, "request_duration_seconds", "histogram", "From a request's start to its end.");
    json_object_foreach(tallies, label, tally)
        write_histogram(out, label, tally);
}

int metrics_answer(struct visit *visit, struct cloche_error *err)
{
    struct server *server = visit->server;
    struct load load;
    if (visit->call.realm || *visit->principal.sandbox || visit->principal.pass.kind)
        return error_typed(err, -EACCES, "forbidden", "the server's metrics are the operator's");
    if (manager_load(server->manager, &load, err) < 0)
        return negative(err->code);
    struct http_counts counts = http_count(server->http);
    auto_buffer struct buffer out = { 0 };
    write_value(&out, "sandboxes", "gauge", "Running or frozen.", load.sandboxes);
    write_value(&out, "sandbox_memory_limit_bytes", "gauge", "The sum of their limits.",
                load.memory_bytes);
    write_value(&out, "starts_waiting", "gauge", "In the queue for room.", load.waiting);
    write_value(&out, "connections", "gauge", "Open.", (int64_t)counts.connections);
    write_value(&out, "requests_in_flight", "gauge", "Streams included.",
                (int64_t)counts.exchanges);
    pthread_mutex_lock(&server->mutex);
    write_value(&out, "log_lines_dropped_total", "counter", "Because nothing read them.",
                (int64_t)server->dropped_lines);
    write_requests(&out, server->tallies);
    pthread_mutex_unlock(&server->mutex);
    http_reply(visit->exchange, 200, "text/plain; version=0.0.4; charset=utf-8", &out);
    visit_guard_reply(visit);
    return 0;
}
