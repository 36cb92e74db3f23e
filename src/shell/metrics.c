/* The worker that measures the machine. In a container, its cgroup says more than /proc does. */
#include "base/clock.h"
#include "base/text.h"
#include "shell/shell.h"
#include "wire/usage.h"

enum { MEASURE_TIMEOUT_MS = 8000, TICK_US = 10000 };
/* In the order that remote.sh has them. */
enum section {
    STAT,
    MEMINFO,
    VMSTAT,
    NET,
    CGROUP_MEMORY,
    CGROUP_LIMIT,
    CGROUP_CPU,
    CPUS,
    RESIDENT
};

struct gauge {
    struct listener listener;
    enum section section;
    bool in_cgroup;
    struct usage usage;
};

/* The number after key at the start of a line, or 0. */
static uint64_t number_after(const char *text, const char *key)
{
    for (const char *line = text; line; line = strchr(line, '\n')) {
        line += *line == '\n';
        if (text_after(line, key))
            return strtoull(text_after(line, key), NULL, 10);
    }
    return 0;
}

static uint64_t busy_us(const char *text)
{
    enum { IDLE = 3, WAITING = 4, COUNTED = 7 };
    char *rest = (char *)text + strcspn(text, " ");
    uint64_t ticks = 0;
    for (int i = 0; i < COUNTED; i++)
        ticks += strtoull(rest, &rest, 10) * (i != IDLE && i != WAITING);
    return ticks * TICK_US;
}

static void read_section(struct gauge *self, char *text)
{
    struct usage *usage = &self->usage;
    uint64_t whole = number_after(text, "");
    switch (self->section) {
    case STAT:
        usage->cpu_us = busy_us(text);
        break;
    case MEMINFO:
        usage->memory_limit_bytes = number_after(text, "MemTotal:") * KIB;
        usage->memory_bytes = usage->memory_limit_bytes - number_after(text, "MemAvailable:") * KIB;
        break;
    case VMSTAT:
        usage->read_bytes = number_after(text, "pgpgin ") * KIB;
        usage->write_bytes = number_after(text, "pgpgout ") * KIB;
        break;
    case NET:
        usage_add_interfaces(text, usage);
        break;
    case CGROUP_MEMORY:
        self->in_cgroup = whole > 0;
        usage->memory_bytes = whole ? whole : usage->memory_bytes;
        break;
    case CGROUP_LIMIT:
        usage->memory_limit_bytes = whole ? whole : usage->memory_limit_bytes;
        break;
    case CGROUP_CPU:
        usage->cpu_us = self->in_cgroup ? number_after(text, "usage_usec ") : usage->cpu_us;
        break;
    case CPUS:
        usage->cpu_count = whole;
        break;
    case RESIDENT:
        for (char *line = NULL; (line = strsep(&text, "\n")) && *line; usage->processes++)
            usage->resident_bytes += number_after(line, "VmRSS:") * KIB;
        break;
    }
}

static int hear(struct listener *listener, char letter, const char *line, struct buffer *text,
                struct cloche_error *err)
{
    (void)line;
    (void)err;
    struct gauge *self = CONTAINER_OF(listener, struct gauge, listener);
    if (letter == 'S' && self->section <= RESIDENT) {
        read_section(self, (char *)text->data);
        self->section++;
    }
    return 0;
}

void metrics_serve(struct shell *shell, int stream_fd)
{
    auto_transport struct transport transport = NO_TRANSPORT;
    auto_channel struct channel stream = channel_take(stream_fd, 0);
    struct gauge gauge = { { hear } };
    struct cloche_error error;
    int r = transport_open(shell, "serve", NULL, stream_fd, &transport, &error);
    if (r == 0) {
        step_send(&transport, (struct step){ "measure" });
        r = step_await(&transport, &gauge.listener, "measure", deadline_after(MEASURE_TIMEOUT_MS),
                       &error);
    }
    auto_buffer struct buffer payload = { 0 };
    usage_encode(&gauge.usage, &payload);
    if (r < 0)
        guest_answer(stream_fd, r, &error);
    else
        BEST_EFFORT(channel_send_buffer(&stream, GUEST_USAGE, &payload));
}
