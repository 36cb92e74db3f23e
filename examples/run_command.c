/* Runs two commands in one sandbox, which is gone when this program is. */
#include <cloche/cloche.h>
#include <stdio.h>

static int run(struct cloche_sandbox *sandbox, const char *code, struct cloche_error *err)
{
    struct cloche_result *result = NULL;
    if (cloche_sandbox_run(sandbox, (const char *[]){ "python3", "-c", code, NULL },
                           &CLOCHE_EXEC_OPTIONS(.timeout_ms = 2000), &result, err) < 0)
        return -1;
    printf("%s: %s%s\n", result->reason, result->stdout_data, result->message);
    cloche_result_free(result);
    return 0;
}

int main(void)
{
    struct cloche_error err;
    struct cloche_client *client = NULL;
    struct cloche_sandbox *sandbox = NULL;
    int failed = cloche_client_open(NULL, &client, &err) ||
                 cloche_sandbox_create(client, "host",
                                       &CLOCHE_SANDBOX_OPTIONS(.flags = CLOCHE_SANDBOX_EPHEMERAL),
                                       &sandbox, &err) ||
                 run(sandbox, "print(6 * 7, end='')", &err) ||
                 run(sandbox, "import time; time.sleep(60)", &err);
    if (failed)
        fprintf(stderr, "%s\n", err.message);
    cloche_sandbox_free(sandbox);
    cloche_client_free(client);
    return failed;
}
