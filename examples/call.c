/* Runs any operation by name, as in: call sandbox.list '{"limit": 5}' */
#include <cloche/cloche.h>
#include <stdio.h>

int main(int argc, char **argv)
{
    struct cloche_error err;
    struct cloche_client *client = NULL;
    char *result = NULL;
    int failed = cloche_client_open(NULL, &client, &err) ||
                 cloche_call(client, argc > 1 ? argv[1] : "sandbox.list", argc > 2 ? argv[2] : NULL,
                             NULL, &result, &err);
    if (failed)
        fprintf(stderr, "%s: %s\n", err.type, err.message);
    else
        puts(result);
    cloche_free(result);
    cloche_client_free(client);
    return failed;
}
