/* A sandbox's recent use, as its cgroup counts it. Nothing here can be held up from inside. */
#include <sched.h>
#include <stdio.h>
#include <sys/vfs.h>

#include "base/clock.h"
#include "keeper/keeper.h"

enum { MAX_SAMPLES = 720 };

struct sample {
    int64_t wall_ms;
    uint64_t cpu_tenths; /* of a percent of one CPU, since the sample before */
    uint64_t memory_bytes;
    uint64_t cache_bytes;
    uint64_t disk_used_bytes;
    uint64_t disk_total_bytes;
};

static struct sample take(const struct keeper *keeper, struct cgroup_usage usage)
{
    const struct samples *samples = &keeper->samples;
    char root[32];
    struct statfs disk = { 0 };
    snprintf(root, sizeof(root), "/proc/%d/root", keeper->isolation.init_pid);
    statfs(root, &disk);
    uint64_t used_us = usage.cpu_us - LESSER(usage.cpu_us, samples->last.cpu_us);
    return (struct sample){ clock_wall_ms(),
                            used_us / (uint64_t)GREATER(clock_now_ms() - samples->last_ms, 1),
                            usage.memory_bytes,
                            usage.cache_bytes,
                            (disk.f_blocks - disk.f_bfree) * (uint64_t)disk.f_bsize,
                            disk.f_blocks * (uint64_t)disk.f_bsize };
}

static void await_next(struct keeper *keeper)
{
    keeper->samples.last_ms = clock_now_ms();
    loop_set_timer(
        &keeper->loop, &keeper->samples.timer,
        deadline_after(keeper->dormant ? 0 : get_integer(keeper->spec.json, "sample_ms", 0)));
}

static void on_timer(struct timer *timer)
{
    struct keeper *keeper = CONTAINER_OF(timer, struct keeper, samples.timer);
    struct samples *samples = &keeper->samples;
    if (keeper->state == STATE_RUNNING) {
        struct cgroup_usage usage = cgroup_usage(&keeper->isolation.cgroup);
        struct sample sample = take(keeper, usage);
        samples->last = usage;
        if (samples->kept.size == MAX_SAMPLES * sizeof(sample))
            buffer_drop_front(&samples->kept, sizeof(sample));
        buffer_add(&samples->kept, &sample, sizeof(sample));
    }
    footprint_trim_soon(keeper);
    await_next(keeper);
}

void samples_begin(struct keeper *keeper)
{
    keeper->samples.timer.fire = on_timer;
    await_next(keeper);
}

json_t *samples_list(struct keeper *keeper)
{
    const struct buffer *kept = &keeper->samples.kept;
    cpu_set_t cpus = { 0 };
    sched_getaffinity(keeper->isolation.init_pid, sizeof(cpus), &cpus);
    int cpu_count =
        keeper->kind == KIND_VM ? (int)keeper->machine.shape.cpu_count : CPU_COUNT(&cpus);
    auto_json json_t *list = json_array();
    for (size_t at = 0; at <= kept->size; at += sizeof(struct sample)) {
        struct sample each = at < kept->size
                                 ? *(struct sample *)(void *)(kept->data + at)
                                 : take(keeper, cgroup_usage(&keeper->isolation.cgroup));
        uint64_t limit = spec_memory_bytes(&keeper->spec);
        if (add_item(
                list,
                json_pack("{s:o,s:i,s:f,s:I,s:I,s:I,s:I,s:I}", "time", time_to_json(each.wall_ms),
                          "cpu_count", cpu_count, "cpu_percent", (double)each.cpu_tenths / 10,
                          "memory_used_bytes", (json_int_t)LESSER(each.memory_bytes, limit),
                          "memory_cache_bytes", (json_int_t)each.cache_bytes, "memory_limit_bytes",
                          (json_int_t)limit, "disk_used_bytes", (json_int_t)each.disk_used_bytes,
                          "disk_total_bytes", (json_int_t)each.disk_total_bytes)) < 0)
            return NULL;
    }
    return take_ptr(&list);
}
