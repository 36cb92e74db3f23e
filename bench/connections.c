/* connections [COUNT]: serves one-byte exchanges, or makes COUNT of them, each on a connection of
 * its own, and prints how many that is a second. */
#include <arpa/inet.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

static double seconds(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

static int serve(const struct sockaddr_in *address)
{
    int listener = socket(AF_INET, SOCK_STREAM, 0);
    if (bind(listener, (const struct sockaddr *)address, sizeof(*address)) < 0 ||
        listen(listener, SOMAXCONN) < 0)
        return EXIT_FAILURE;
    for (int fd = 0; (fd = accept(listener, NULL, NULL)) >= 0; close(fd)) {
        char byte = 0;
        if (read(fd, &byte, 1) == 1)
            send(fd, &byte, 1, MSG_NOSIGNAL);
    }
    return EXIT_FAILURE;
}

/* The server closes first, so the client never runs out of ports. */
static int exchange(const struct sockaddr_in *address)
{
    char byte = 0;
    int fd = socket(AF_INET, SOCK_STREAM, 0);
    int good = connect(fd, (const struct sockaddr *)address, sizeof(*address)) == 0 &&
               write(fd, &byte, 1) == 1 && read(fd, &byte, 1) == 1 && read(fd, &byte, 1) == 0;
    close(fd);
    return good;
}

int main(int argc, char **argv)
{
    struct sockaddr_in address = { AF_INET, htons(7) };
    inet_pton(AF_INET, "198.51.100.10", &address.sin_addr);
    if (argc < 2)
        return serve(&address);
    long count = strtol(argv[1], NULL, 10);
    double start = 0;
    for (long i = -1; i < count; i++) {
        start = i == 0 ? seconds() : start;
        if (!exchange(&address))
            return EXIT_FAILURE;
    }
    printf("%.0f\n", (double)count / (seconds() - start));
    return EXIT_SUCCESS;
}
