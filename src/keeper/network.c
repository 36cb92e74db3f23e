/* Starting, instructing and hearing the gateway. It may have been taken over by the sandbox, so
 * nothing here waits long for it, and one that does not obey is killed. */
#include <poll.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>

#include "base/clock.h"
#include "base/fd.h"
#include "base/sys.h"
#include "base/text.h"
#include "keeper/command.h"
#include "model/home.h"
#include "wire/rights.h"

enum {
    SETTLE_TIMEOUT_MS = 5000,
    LAST_WORDS_MS = 1000,
    QUICK_DEATH_MS = 1000,
    MAX_QUICK_DEATHS = 3
};
enum { MAX_EVENTS_AT_ONCE = 1024 };
/* Of the sandbox's own range, so that nothing else on the machine has it. */
enum { GATEWAY_ID = 65533 };

void network_init(struct network *network)
{
    *network = (struct network){ .control_fd = -1, .counters_fd = -1, .ports = json_array() };
}

static size_t count_doorways(const struct network *network)
{
    return network->doorways.size / sizeof(struct doorway *);
}

static struct doorway *doorway_at(const struct network *network, size_t index)
{
    return ((struct doorway **)(void *)network->doorways.data)[index];
}

static void watch_doorways(struct keeper *keeper, bool on)
{
    for (size_t i = 0; i < count_doorways(&keeper->network); i++) {
        struct doorway *doorway = doorway_at(&keeper->network, i);
        loop_watch(&keeper->loop, &doorway->watch, doorway->fd, on ? EPOLLIN : 0);
    }
}

/* Without its sockets, the rule refuses everything at once. */
static void close_doorways(struct keeper *keeper)
{
    watch_doorways(keeper, false);
    for (size_t i = 0; i < count_doorways(&keeper->network); i++) {
        auto_free struct doorway *doorway = doorway_at(&keeper->network, i);
        if (doorway->kind == GATEWAY_PUBLISHED)
            close_fd(&doorway->fd);
    }
    buffer_clear(&keeper->network.doorways);
    wiring_close(&keeper->isolation.wiring);
}

static void end_gateway(struct keeper *keeper)
{
    struct network *network = &keeper->network;
    loop_watch(&keeper->loop, &network->control_watch, network->control_fd, 0);
    close_fd(&network->control_fd);
    if (network->gateway_pid > 0) {
        kill(network->gateway_pid, SIGKILL);
        sys_reap(network->gateway_pid);
    }
    network->gateway_pid = 0;
    network->unsettled = 0;
}

/* The next packet starts another, unless that has not helped. */
static void lose_gateway(struct keeper *keeper)
{
    struct network *network = &keeper->network;
    end_gateway(keeper);
    network->quick_deaths =
        clock_now_ms() - network->started_ms < QUICK_DEATH_MS ? network->quick_deaths + 1 : 0;
    if (keeper->state >= STATE_STOPPING)
        return;
    log_say(keeper, LEVEL_WARN, "the gateway has ended, and with it every connection");
    watch_doorways(keeper, true);
    if (network->quick_deaths < MAX_QUICK_DEATHS)
        return;
    commands_note(keeper, "network_denied",
                  "the network is closed: its gateway keeps failing; 'cloche logs --source system' "
                  "may say why");
    close_doorways(keeper);
    json_array_clear(network->ports);
    status_publish(keeper);
}

static void log_lines(struct keeper *keeper, uint8_t *text, size_t size)
{
    for (size_t i = 0; i < size; i++)
        if (text[i] != '\n' && (text[i] < ' ' || text[i] > '~'))
            text[i] = '?';
    log_append(keeper, &(struct journal_entry){
                           .chunk = { SOURCE_NETWORK, 0, clock_wall_us(), text, size } });
}

static void on_event(struct keeper *keeper, enum gateway_event event, uint8_t *data, size_t size)
{
    char text[1024];
    text_printable(text, sizeof(text), data, event == EVENT_LOG ? 0 : size);
    struct cloche_error ignored;
    if (event == EVENT_SETTLED && keeper->network.unsettled > 0)
        keeper->network.unsettled--;
    else if (event == EVENT_LOG && size > 0)
        log_lines(keeper, data, size);
    else if (event == EVENT_DENIED || event == EVENT_WITHHELD || event == EVENT_FAILED)
        commands_note(keeper, event == EVENT_WITHHELD ? "secret_withheld" : "network_denied", text);
    else if (event == EVENT_KNOCK && keeper->auto_resume)
        BEST_EFFORT(lifecycle_resume(keeper, &ignored));
    if (event == EVENT_FAILED)
        log_say(keeper, LEVEL_ERROR, "%s", text);
}

void network_catch_up(struct keeper *keeper)
{
    uint8_t message[MAX_EVENT_BYTES];
    for (int i = 0; keeper->network.control_fd >= 0 && i < MAX_EVENTS_AT_ONCE; i++) {
        ssize_t size = recv(keeper->network.control_fd, message, sizeof(message), MSG_DONTWAIT);
        if (size < 0 && (errno == EAGAIN || errno == EINTR))
            return;
        if (size > 0)
            on_event(keeper, message[0], message + 1, (size_t)size - 1);
        else if (size == 0 || errno != ECONNRESET) /* which comes before its last words */
            lose_gateway(keeper);
    }
}

static void on_control(struct watch *watch, uint32_t events)
{
    (void)events;
    network_catch_up(CONTAINER_OF(watch, struct keeper, network.control_watch));
}

static int send_settings(struct keeper *keeper)
{
    struct network *network = &keeper->network;
    const struct ids *ids = &keeper->isolation.ids;
    auto_json json_t *settings =
        json_pack("{s:s,s:O?,s:O,s:b,s:I,s:O?}", "id", keeper->id, "network", network->policy,
                  "ports", network->ports, "ipv6", keeper->isolation.wiring.ipv6, "run_as",
                  (json_int_t)(ids->mode == IDS_OWN_RANGE ? ids->base.uid + GATEWAY_ID : 0),
                  "trusted_cas", get_member(keeper->launch, "trusted_cas"));
    auto_buffer struct buffer text = { 0 };
    text.failed = secrets_describe(keeper, settings) < 0;
    json_write(settings, &text);
    auto_close int fd = memfd_create("settings", MFD_CLOEXEC);
    int r = fd < 0 || text.failed ? -ENOMEM : write_all(fd, text.data, text.size);
    if (text.size)
        explicit_bzero(text.data, text.size);
    network->unsettled++;
    return r < 0 ? r : rights_send(network->control_fd, GATEWAY_SETTINGS, &fd, 1);
}

static int share_counters(struct network *network)
{
    if (network->counters)
        return 0;
    auto_close int fd = memfd_create("counters", MFD_CLOEXEC | MFD_ALLOW_SEALING);
    if (fd < 0 || ftruncate(fd, sizeof(*network->counters)) < 0 ||
        fcntl(fd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW) < 0)
        return -errno;
    void *shared = mmap(NULL, sizeof(*network->counters), PROT_READ, MAP_SHARED, fd, 0);
    if (shared == MAP_FAILED)
        return -errno;
    network->counters = shared;
    network->counters_fd = take_fd(&fd);
    return 0;
}

/* It needs two capabilities to open its sockets inside, and then gives them up. An ordinary user's
 * would be lost in the exec. */
static _Noreturn void become_gateway(const struct keeper *keeper, const char *path, int control_fd)
{
    const struct network *network = &keeper->network;
    int null_fd = open("/dev/null", O_RDWR);
    int secrets_fd = openat(keeper->folder_fd, SANDBOX_SECRETS, O_RDONLY);
    int authority_fd = openat(keeper->folder_fd, SANDBOX_AUTHORITY, O_RDONLY);
    const int fds[GATEWAY_FD_COUNT] = { null_fd,
                                        null_fd,
                                        null_fd,
                                        control_fd,
                                        network->counters_fd,
                                        keeper->isolation.namespaces.fd[NS_NET],
                                        secrets_fd < 0 ? null_fd : secrets_fd,
                                        authority_fd < 0 ? null_fd : authority_fd };
    const uint64_t needed = CAPABILITY(CAP_SYS_ADMIN) | CAPABILITY(CAP_NET_RAW);
    if (keeper->isolation.ids.mode != IDS_OWN_RANGE && sys_capset(needed, needed) == 0) {
        prctl(PR_CAP_AMBIENT, PR_CAP_AMBIENT_RAISE, CAP_SYS_ADMIN, 0, 0);
        prctl(PR_CAP_AMBIENT, PR_CAP_AMBIENT_RAISE, CAP_NET_RAW, 0, 0);
    }
    if (fd_arrange(fds, ARRAY_SIZE(fds)) == 0 && chdir("/") == 0)
        execve(path, (char *[]){ (char *)path, (char *)keeper->id, NULL }, (char *[]){ NULL });
    auto_buffer struct buffer said = { 0 };
    buffer_add_format(&said, "%ccannot start %s: %s; reinstall Cloche", EVENT_FAILED, path,
                      strerror(errno));
    BEST_EFFORT(write(GATEWAY_FD_CONTROL, said.data, said.size));
    _exit(EXIT_FAILURE);
}

static int start_gateway(struct keeper *keeper)
{
    struct network *network = &keeper->network;
    char path[PATH_MAX];
    int pair[2];
    int r = sibling_find("cloche-gateway", path);
    if (r < 0 || (r = share_counters(network)) < 0 ||
        socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, pair) < 0)
        return r < 0 ? r : -errno;
    network->control_fd = pair[0];
    auto_close int theirs = pair[1];
    r = send_settings(keeper);
    for (size_t i = 0; r == 0 && i < count_doorways(network); i++)
        r = rights_send(network->control_fd, (uint8_t)doorway_at(network, i)->kind,
                        &doorway_at(network, i)->fd, 1);
    if (r == 0 && (network->gateway_pid = fork()) == 0)
        become_gateway(keeper, path, theirs);
    return r == 0 && network->gateway_pid < 0 ? -errno : r;
}

static void on_first_packet(struct watch *watch, uint32_t events)
{
    (void)events;
    struct keeper *keeper = CONTAINER_OF(watch, struct doorway, watch)->keeper;
    struct network *network = &keeper->network;
    watch_doorways(keeper, false);
    network->started_ms = clock_now_ms();
    int r = start_gateway(keeper);
    if (r < 0) {
        log_say(keeper, LEVEL_ERROR, "cannot start the gateway: %s", strerror(-r));
        lose_gateway(keeper);
        return;
    }
    network->control_watch.ready = on_control;
    loop_watch(&keeper->loop, &network->control_watch, network->control_fd, EPOLLIN);
}

int network_add_doorway(struct keeper *keeper, enum gateway_order kind, int fd)
{
    struct network *network = &keeper->network;
    struct doorway *doorway =
        buffer_reserve(&network->doorways, sizeof(doorway)) ? malloc(sizeof(*doorway)) : NULL;
    if (!doorway)
        return -ENOMEM;
    *doorway = (struct doorway){ keeper, { on_first_packet }, kind, fd };
    buffer_add(&network->doorways, &doorway, sizeof(doorway));
    if (network->control_fd < 0)
        loop_watch(&keeper->loop, &doorway->watch, fd, EPOLLIN);
    else if (send_settings(keeper) < 0 ||
             rights_send(network->control_fd, (uint8_t)kind, &fd, 1) < 0)
        lose_gateway(keeper);
    return 0;
}

static int add_wired_doorways(struct keeper *keeper, struct cloche_error *err)
{
    struct wiring *wiring = &keeper->isolation.wiring;
    int r = wiring_finish(wiring, err);
    for (size_t i = 0; r == 0 && i < SOCKET_COUNT; i++)
        if (wiring->fds[i] >= 0 && (i == SOCKET_RESOLVER) != wiring->outward &&
            network_add_doorway(keeper, i == SOCKET_RESOLVER ? GATEWAY_RESOLVER : GATEWAY_CAPTURED,
                                wiring->fds[i]) < 0)
            r = error_oom(err);
    return r < 0 ? negative(error_blame(err, "network")) : 0;
}

int network_begin(struct keeper *keeper, json_t *warnings, struct cloche_error *err)
{
    const json_t *spec = keeper->spec.json;
    keeper->network.policy = json_incref(get_member(spec, "network"));
    int r = add_wired_doorways(keeper, err);
    /* Like a default limit, the default network is done without where it cannot be had. */
    if (r < 0 && (keeper->network.policy || spec_intercepts(spec)))
        return r;
    if (r < 0)
        add_item(warnings, json_sprintf("the sandbox has no network: %s", err->message));
    const json_t *ports = get_member(spec, "ports");
    for (size_t i = 0; i < json_array_size(ports); i++)
        if (port_publish(keeper, json_array_get(ports, i), err) < 0)
            return negative(err->code);
    return 0;
}

void network_instruct(struct keeper *keeper, bool afresh)
{
    struct network *network = &keeper->network;
    if (afresh && network->control_fd >= 0) {
        end_gateway(keeper);
        watch_doorways(keeper, true);
    }
    int64_t deadline = deadline_after(SETTLE_TIMEOUT_MS);
    int r = network->control_fd < 0 ? 0 : send_settings(keeper);
    while (r == 0 && network->unsettled > 0) {
        r = deadline_left_ms(deadline) > 0 ? fd_wait(network->control_fd, POLLIN, -1, deadline)
                                           : -ETIMEDOUT;
        network_catch_up(keeper);
    }
    if (r < 0)
        lose_gateway(keeper);
}

int network_update(struct keeper *keeper, json_t *policy, int64_t version, struct cloche_error *err)
{
    struct network *network = &keeper->network;
    if (version < network->version)
        return 0;
    network->version = version;
    json_decref(network->policy);
    network->policy = json_incref(policy);
    if (!keeper->isolation.wiring.outward && !network_is_closed(policy)) {
        wiring_begin(&keeper->isolation.wiring, keeper->isolation.namespaces.fd[NS_NET], true);
        if (add_wired_doorways(keeper, err) < 0)
            return negative(err->code);
    }
    network_instruct(keeper, false);
    return 0;
}

void network_end(struct keeper *keeper)
{
    struct network *network = &keeper->network;
    /* It then logs the connections that are still open. */
    int64_t deadline = deadline_after(LAST_WORDS_MS);
    if (network->control_fd >= 0 && !keeper->remove_at_end &&
        shutdown(network->control_fd, SHUT_WR) == 0)
        while (network->control_fd >= 0 && deadline_left_ms(deadline) > 0 &&
               fd_wait(network->control_fd, POLLIN, -1, deadline) == 0)
            network_catch_up(keeper);
    end_gateway(keeper);
    close_doorways(keeper);
}
