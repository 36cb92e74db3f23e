/* What the host's lanes lead to: init's workers, and the sandbox's ports. */
#include <arpa/inet.h>
#include <poll.h>
#include <sched.h>
#include <signal.h>
#include <string.h>
#include <sys/socket.h>

#include "base/clock.h"
#include "base/fd.h"
#include "base/sys.h"
#include "guest/guest.h"
#include "wire/rights.h"
#include "wire/usage.h"

enum { EXITED_BYTES = 3 * sizeof(uint32_t), MEASURE_SECONDS = 10 };

/* All that a new host must hear again of a command. The lane of its stdin has one too. */
struct note {
    uint64_t serial; /* is the same for the two */
    bool is_stdin;
    uint32_t pid;
    bool exited;
    uint8_t end[EXITED_BYTES];
    uint64_t memory_kills;
    uint64_t refused_forks;
};

static void read_counts(const struct guest *guest, struct note *out)
{
    BEST_EFFORT(fd_read_number(guest->memory_events_fd, "oom_kill", &out->memory_kills));
    BEST_EFFORT(fd_read_number(guest->pids_events_fd, "max", &out->refused_forks));
}

static void send_report(struct lane *lane, const struct guest_report *report)
{
    auto_buffer struct buffer payload = { 0 };
    guest_report_encode(report, &payload);
    lane_send_frame(lane, report->type, payload.data, payload.size);
}

void lanes_on_unit(struct lane *lane, const struct frame *frame)
{
    struct note *note = lane->note;
    struct reader payload = frame->payload;
    if (note && frame->type == GUEST_STARTED)
        note->pid = read_u32(&payload);
    if (!note || frame->type != GUEST_EXITED || payload.left != EXITED_BYTES)
        return;
    note->exited = true;
    memcpy(note->end, payload.next, EXITED_BYTES);
    struct note now = *note;
    read_counts(CONTAINER_OF(lane->mux, struct guest, mux), &now);
    struct guest_report report = {
        GUEST_LIMITED, .struck = (now.memory_kills > note->memory_kills ? STRUCK_MEMORY : 0U) |
                                 (now.refused_forks > note->refused_forks ? STRUCK_PROCESSES : 0U)
    };
    if (!report.struck)
        return;
    BEST_EFFORT(
        file_read_number(AT_FDCWD, WORK_CGROUP "/memory.peak", NULL, &report.memory_peak_bytes));
    send_report(lane, &report);
}

/* Returns the other end of the lane's socket. */
static int add_pair(struct guest *guest, uint32_t id, enum lane_unit unit, const struct note *note)
{
    int pair[2] = { -1, -1 };
    socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, pair);
    struct lane *lane = lane_add(&guest->mux, id, pair[0], unit);
    if (!lane)
        lane_refuse(&guest->mux, id);
    else if (note && (lane->note = malloc(sizeof(*note))))
        memcpy(lane->note, note, sizeof(*note));
    return pair[1];
}

static void order(struct guest *guest, enum guest_order what, int first_fd, int second_fd)
{
    int fds[] = { first_fd, second_fd };
    while (first_fd >= 0 &&
           rights_send(guest->control.fd, (uint8_t)what, fds, second_fd < 0 ? 1 : 2) == -EAGAIN)
        BEST_EFFORT(fd_wait(guest->control.fd, POLLOUT, -1, NO_DEADLINE));
    close_fd(&fds[0]);
    close_fd(&fds[1]);
}

static void start_command(struct guest *guest, uint32_t id, uint32_t stdin_id)
{
    struct note note = { .serial = ++guest->command_count };
    read_counts(guest, &note);
    int stream_fd = add_pair(guest, id, UNIT_FRAME, &note);
    note.is_stdin = true;
    order(guest, ORDER_COMMAND, stream_fd,
          stdin_id ? add_pair(guest, stdin_id, UNIT_BYTES, &note) : -1);
}

static struct lane *find_orphan(struct guest *guest, uint32_t pid, uint64_t stdin_of)
{
    struct lane *lane = NULL;
    LIST_FOREACH(lane, &guest->mux.lanes, link) {
        const struct note *note = lane->note;
        if (!lane->id && (note->is_stdin ? note->serial == stdin_of : pid && note->pid == pid))
            break;
    }
    return lane;
}

static void adopt(struct guest *guest, uint32_t id, uint32_t pid, uint32_t stdin_id)
{
    struct lane *lane = find_orphan(guest, pid, 0);
    const struct note *note = lane ? lane->note : NULL;
    struct lane *input = note && stdin_id ? find_orphan(guest, 0, note->serial) : NULL;
    if (input)
        lane_rejoin(input, stdin_id);
    else
        lane_refuse(&guest->mux, stdin_id);
    if (!note) {
        lane_refuse(&guest->mux, id);
        return;
    }
    lane_rejoin(lane, id);
    send_report(lane, &(struct guest_report){ GUEST_STARTED, pid });
    if (note->exited)
        lane_send_frame(lane, GUEST_EXITED, note->end, EXITED_BYTES);
}

/* In a child, since a process can keep its files in /proc locked. */
static void measure(struct guest *guest, uint32_t id)
{
    auto_close int fd = add_pair(guest, id, UNIT_BYTES, NULL);
    if (fork() != 0)
        return;
    alarm(MEASURE_SECONDS);
    if (fd_arrange(&fd, 1) < 0)
        _exit(EXIT_FAILURE);
    struct usage usage = usage_of_namespace(guest->init_pid);
    uint64_t cache = 0;
    cpu_set_t cpus = { 0 };
    sched_getaffinity(0, sizeof(cpus), &cpus);
    usage.cpu_count = (uint64_t)CPU_COUNT(&cpus);
    BEST_EFFORT(
        file_read_number(AT_FDCWD, WORK_CGROUP "/memory.current", NULL, &usage.memory_bytes));
    BEST_EFFORT(file_read_number(AT_FDCWD, WORK_CGROUP "/memory.stat", "inactive_file", &cache));
    usage.memory_bytes -= LESSER(cache, usage.memory_bytes);
    struct buffer payload = { 0 };
    struct channel stream = channel_take(STDIN_FILENO, 0);
    usage_encode(&usage, &payload);
    _exit(channel_send_buffer(&stream, GUEST_USAGE, &payload) < 0);
}

static int dial(const char *address, int type, uint16_t port)
{
    struct sockaddr_in6 place = { .sin6_family = AF_INET6, .sin6_port = htons(port) };
    inet_pton(AF_INET6, address, &place.sin6_addr);
    auto_close int fd = socket(AF_INET6, type | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    int failure = 0;
    /* Loopback answers at once, unless the listener's queue is full. */
    if (fd < 0 ||
        (connect(fd, (struct sockaddr *)&place, sizeof(place)) < 0 &&
         (errno != EINPROGRESS ||
          getsockopt(fd, SOL_SOCKET, SO_ERROR, &failure, &(socklen_t){ sizeof(failure) }) < 0 ||
          failure)))
        return -ECONNREFUSED;
    return take_fd(&fd);
}

/* Wherever the program has chosen to listen. */
static void reach_port(struct guest *guest, uint32_t id, uint16_t port, bool udp)
{
    static const char *const places[] = { "::ffff:127.0.0.1", "::1", ("::ffff:" MACHINE_ADDRESS) };
    int fd = -1;
    for (size_t i = 0; fd < 0 && i < ARRAY_SIZE(places); i++)
        fd = dial(places[i], udp ? SOCK_DGRAM : SOCK_STREAM, port);
    if (!lane_add(&guest->mux, id, fd, udp ? UNIT_DATAGRAM : UNIT_BYTES))
        lane_refuse(&guest->mux, id);
}

int lanes_open(struct guest *guest, struct reader *request)
{
    uint32_t id = read_u32(request);
    enum lane_purpose purpose = read_u32(request);
    uint32_t number = read_u32(request);
    uint32_t stdin_id = read_u32(request);
    if (read_end(request) < 0)
        return -EBADMSG;
    if (purpose == LANE_COMMAND)
        start_command(guest, id, stdin_id);
    else if (purpose == LANE_FILES)
        order(guest, ORDER_FILES, add_pair(guest, id, UNIT_BYTES, NULL), -1);
    else if (purpose == LANE_MEASURE)
        measure(guest, id);
    else if (purpose == LANE_ADOPTED)
        adopt(guest, id, number, stdin_id);
    else if (purpose == LANE_TCP || purpose == LANE_UDP)
        reach_port(guest, id, (uint16_t)number, purpose == LANE_UDP);
    else
        lane_refuse(&guest->mux, id);
    return 0;
}

void lanes_orphan(struct guest *guest)
{
    for (struct lane *lane = LIST_FIRST(&guest->mux.lanes), *next = NULL; lane; lane = next) {
        next = LIST_NEXT(lane, link);
        lane_rejoin(lane, 0);
        if (!lane->note)
            lane_drop(lane);
    }
}

void lanes_drop_orphans(struct guest *guest)
{
    for (struct lane *lane = LIST_FIRST(&guest->mux.lanes), *next = NULL; lane; lane = next) {
        next = LIST_NEXT(lane, link);
        if (!lane->id)
            lane_drop(lane);
    }
}
