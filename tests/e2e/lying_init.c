/* Stands in for cloche-init, as if the sandbox had taken it over. Its host name is LIE.SEED. It
 * tells that lie on every stream or, if the name starts with "boot-", on the control socket. */
#include <signal.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "wire/files.h"
#include "wire/rights.h"

static uint32_t payload[GUEST_MAX_OUTPUT_BYTES / 4];
static uint32_t dice;

static uint32_t roll(uint32_t sides)
{
    dice = dice * 1664525 + 1013904223;
    return (dice >> 8) % sides;
}

static void say(int fd, uint32_t type, uint32_t claimed, size_t size)
{
    uint32_t header[] = { claimed, type };
    if (write(fd, header, sizeof(header)) < 0 || write(fd, payload, size) < 0)
        _exit(0);
}

static void say_whole(int fd, uint32_t type, uint32_t size)
{
    say(fd, type, size, size);
}

/* What a true init would begin with. A stream of files has nothing of the kind. */
static void begin(int fd, uint8_t order)
{
    payload[0] = 2;
    if (order == ORDER_COMMAND)
        say_whole(fd, GUEST_STARTED, 4);
    payload[0] = 0;
}

static void huge(int fd, uint8_t order)
{
    begin(fd, order);
    say(fd, order == ORDER_FILES ? FILE_DATA : GUEST_OUTPUT, UINT32_MAX - roll(16), 64);
}

static void stall(int fd, uint8_t order)
{
    begin(fd, order);
    say(fd, order == ORDER_FILES ? FILE_DATA : GUEST_OUTPUT, 1000, roll(1000));
}

static void silence(int fd, uint8_t order)
{
    (void)fd, (void)order;
}

/* Output, and never an end: not even when it is told to kill the command. */
static void flood(int fd, uint8_t order)
{
    begin(fd, order);
    for (;;)
        say_whole(fd, order == ORDER_FILES ? FILE_DATA : GUEST_OUTPUT, 1 + roll(2) * 60000);
}

static void descriptors(int fd, uint8_t order)
{
    begin(fd, order);
    const int ends[] = { fd, GUEST_FD_CONTROL };
    for (uint32_t i = 0;; i++) {
        const uint8_t frame[] = { 1, 0, 0, 0, GUEST_OUTPUT, 0, 0, 0, 0 };
        while (rights_send(fd, frame[i % sizeof(frame)], ends, 2) < 0)
            usleep(1000);
    }
}

static void disorder(int fd, uint8_t order)
{
    static const uint32_t frames[][2] = {
        { GUEST_READY, 0 },    { GUEST_STARTED, 4 }, { GUEST_EXITED, 12 }, { GUEST_OUTPUT, 9 },
        { GUEST_LIMITED, 12 }, { GUEST_USAGE, 64 },  { FILE_DATA, 9 },     { FILE_DONE, 24 },
        { GUEST_SETUP, 0 },    { GUEST_FAILED, 4 },
    };
    (void)order;
    say_whole(fd, GUEST_EXITED, 12);
    for (int i = 0; i < 100; i++) {
        const uint32_t *frame = frames[roll(ARRAY_SIZE(frames))];
        say_whole(fd, frame[0], frame[1]);
    }
}

static void garbage(int fd, uint8_t order)
{
    begin(fd, order);
    for (;;) {
        for (size_t i = 0; i < 64; i++)
            payload[i] = roll(1 << 24) * 257;
        say_whole(fd, GUEST_READY + roll(20), roll(256));
    }
}

static void lie(const char *name, int fd, uint8_t order)
{
    static const struct {
        const char *name;
        void (*tell)(int fd, uint8_t order);
    } lies[] = { { "huge", huge },        { "stall", stall },     { "silence", silence },
                 { "flood", flood },      { "garbage", garbage }, { "descriptors", descriptors },
                 { "disorder", disorder } };
    if (fork() != 0)
        return;
    for (size_t i = 0; i < ARRAY_SIZE(lies); i++)
        if (strstr(name, lies[i].name))
            lies[i].tell(fd, order);
    for (;;)
        pause();
}

int main(void)
{
    char name[64] = "";
    if (gethostname(name, sizeof(name) - 1) < 0 || !strchr(name, '.') ||
        read(GUEST_FD_CONTROL, payload, sizeof(payload)) <= 0)
        return 1;
    memset(payload, 0, sizeof(payload));
    dice = (uint32_t)strtoul(strchr(name, '.') + 1, NULL, 10);
    signal(SIGCHLD, SIG_IGN);
    if (strncmp(name, "boot-", 5) != 0)
        say_whole(GUEST_FD_CONTROL, GUEST_READY, 0);
    if (strstr(name, "boot-") || strstr(name, "control-"))
        lie(name, GUEST_FD_CONTROL, 0);
    /* It passes over the order to terminate, too. */
    uint8_t order = 0;
    for (int fds[MAX_PASSED_FDS]; rights_receive(GUEST_FD_CONTROL, &order, fds) >= 0; roll(1))
        if (fds[0] >= 0)
            lie(name, fds[0], order);
    return 0;
}
