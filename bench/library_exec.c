/* Prints the median milliseconds of running /bin/true: through the library, and by a bare spawn. */
#include <cloche/cloche.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <time.h>

enum { TURNS = 40, BURST = 25, SAMPLES = TURNS * BURST };

static double now_ms(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec * 1e3 + (double)now.tv_nsec / 1e6;
}

static int ascending(const void *a, const void *b)
{
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static double time_one(struct cloche_sandbox *sandbox)
{
    const char *const argv[] = { "/bin/true", NULL };
    struct cloche_result *result = NULL;
    int status = 1;
    pid_t pid = 0;
    double start = now_ms();
    if (sandbox && cloche_sandbox_run(sandbox, argv, NULL, &result, NULL) == 0)
        status = result->exit_code;
    else if (!sandbox &&
             posix_spawn(&pid, argv[0], NULL, NULL, (char **)argv, (char *[]){ NULL }) == 0)
        waitpid(pid, &status, 0);
    cloche_result_free(result);
    if (status != 0)
        exit(EXIT_FAILURE);
    return now_ms() - start;
}

int main(void)
{
    struct cloche_client *client = NULL;
    struct cloche_sandbox *sandbox = NULL;
    if (cloche_client_open(NULL, &client, NULL) < 0 ||
        cloche_sandbox_create(client, "host",
                              &CLOCHE_SANDBOX_OPTIONS(.flags = CLOCHE_SANDBOX_EPHEMERAL), &sandbox,
                              NULL) < 0)
        return EXIT_FAILURE;
    static double samples[2][SAMPLES];
    for (int turn = 0; turn < 2 * TURNS; turn++)
        for (int i = 0; i < BURST; i++)
            samples[turn % 2][turn / 2 * BURST + i] = time_one(turn % 2 ? NULL : sandbox);
    for (int which = 0; which < 2; which++) {
        qsort(samples[which], SAMPLES, sizeof(double), ascending);
        printf("%f\n", samples[which][SAMPLES / 2]);
    }
    cloche_sandbox_free(sandbox);
    cloche_client_free(client);
    return EXIT_SUCCESS;
}
