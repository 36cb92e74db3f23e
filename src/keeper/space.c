/* Stopping a sandbox that is filling the host's disk. This is best effort: it looks at intervals,
 * and must tell the writer from its neighbours by how much each has written. */
#include <fts.h>
#include <sys/stat.h>
#include <sys/vfs.h>

#include "base/clock.h"
#include "base/fd.h"
#include "keeper/command.h"
#include "wire/usage.h"

enum { MIN_INTERVAL_MS = 50, MAX_INTERVAL_MS = 10000 };
/* No writer is expected to be faster. */
#define BYTES_PER_MS (4 * MIB)
#define HARMLESS_BYTES (8 * MIB)

struct sample {
    uint64_t written; /* by its processes, to any disk; it misses what is only reserved */
    uint64_t used; /* by its folder; it misses its volumes, and files that are open but removed */
};

static uint64_t free_bytes(const struct keeper *keeper)
{
    struct statfs status;
    return fstatfs(keeper->folder_fd, &status) < 0 || status.f_blocks == 0
               ? UINT64_MAX
               : status.f_bavail * (uint64_t)status.f_bsize;
}

/* A machine that was short of space already must still run sandboxes. */
static uint64_t threshold(const struct space *space)
{
    return LESSER(space->reserve_bytes, space->free_at_start / 2);
}

static void measure(const struct keeper *keeper, struct cgroup_usage usage)
{
    (void)usage;
    struct sample sample = { usage_of_namespace(keeper->isolation.init_pid).write_bytes, 0 };
    FTS *walk = fts_open((char *[]){ ".", NULL }, FTS_PHYSICAL | FTS_XDEV, NULL);
    for (FTSENT *entry = NULL; walk && (entry = fts_read(walk));)
        if (entry->fts_info == FTS_F || entry->fts_info == FTS_D)
            sample.used += (uint64_t)entry->fts_statp->st_blocks * 512;
    BEST_EFFORT(write_all(STDIN_FILENO, &sample, sizeof(sample)));
}

static bool is_runaway(struct keeper *keeper, const struct sample *sample)
{
    struct space *space = &keeper->space;
    if (!space->measured && !get_flag(keeper->launch, "first"))
        space->used_at_first = sample->used;
    space->measured = true;
    uint64_t own =
        GREATER(sample->written, sample->used - LESSER(sample->used, space->used_at_first));
    bool growing = own > space->own_bytes + HARMLESS_BYTES;
    if (growing)
        space->own_bytes = own;
    uint64_t left = free_bytes(keeper);
    return growing && left < threshold(space) && own >= (space->free_at_start - left) / 4;
}

static void look_again(struct keeper *keeper, int64_t delay_ms)
{
    uint64_t processes = 1; /* one that has left its command behind can still write */
    BEST_EFFORT(file_read_number(keeper->isolation.cgroup.fd[HIERARCHY_PIDS], "pids.current", NULL,
                                 &processes));
    bool busy =
        keeper->state < STATE_STOPPING && (processes > 0 || !TAILQ_EMPTY(&keeper->commands));
    loop_set_timer(&keeper->loop, &keeper->space.timer,
                   busy ? deadline_after(delay_ms) : NO_DEADLINE);
}

static void on_sample(struct watch *watch, uint32_t events)
{
    (void)events;
    struct keeper *keeper = CONTAINER_OF(watch, struct keeper, space.watch);
    struct space *space = &keeper->space;
    struct sample sample;
    uint64_t before = space->own_bytes;
    bool answered = read_some(space->answer_fd, &sample, sizeof(sample)) == sizeof(sample);
    loop_watch(&keeper->loop, watch, space->answer_fd, 0);
    close_fd(&space->answer_fd);
    if (answered && is_runaway(keeper, &sample))
        lifecycle_stop(keeper, CAUSE_DISK_FULL, NULL, 0);
    /* A bystander is measured less often, since that is not cheap. */
    look_again(keeper, space->own_bytes > before ? MIN_INTERVAL_MS : MAX_INTERVAL_MS / 10);
}

static void on_timer(struct timer *timer)
{
    struct keeper *keeper = CONTAINER_OF(timer, struct keeper, space.timer);
    struct space *space = &keeper->space;
    uint64_t left = free_bytes(keeper);
    footprint_trim_soon(keeper);
    space->free_at_start = GREATER(space->free_at_start, left);
    uint64_t margin = left - LESSER(left, threshold(space));
    int fds[2];
    if (margin > 0 || pipe2(fds, O_CLOEXEC) < 0) {
        look_again(keeper,
                   (int64_t)LESSER(MIN_INTERVAL_MS + margin / BYTES_PER_MS, MAX_INTERVAL_MS));
        return;
    }
    BEST_EFFORT(metrics_in_child(fds[1], -1, measure, keeper));
    close(fds[1]);
    space->answer_fd = fds[0];
    loop_watch(&keeper->loop, &space->watch, space->answer_fd, EPOLLIN);
}

void space_watch(struct keeper *keeper)
{
    struct space *space = &keeper->space;
    if (keeper->kind == KIND_SHELL || space->reserve_bytes == 0 || space->timer.deadline ||
        space->answer_fd >= 0)
        return;
    if (!space->timer.fire)
        space->free_at_start = free_bytes(keeper);
    space->timer.fire = on_timer;
    space->watch.ready = on_sample;
    look_again(keeper, MIN_INTERVAL_MS);
}
