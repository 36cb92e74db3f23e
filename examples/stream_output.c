/* Writes a script into a sandbox, talks to it while it runs, and lists what it made. */
#include <cloche/cloche.h>
#include <stdio.h>

static const char script[] = "while read -r name; do echo \"made $name\"; touch \"$name\"; done\n";

static int converse(struct cloche_sandbox *sandbox, struct cloche_error *err)
{
    struct cloche_process *process = NULL;
    const struct cloche_event *event = NULL;
    int failed =
        cloche_sandbox_exec(sandbox, (const char *[]){ "sh", "make.sh", NULL },
                            &CLOCHE_EXEC_OPTIONS(.flags = CLOCHE_EXEC_OPEN_STDIN), &process, err) ||
        cloche_process_write(process, "one\ntwo\n", 8, err) ||
        cloche_process_close_stdin(process, err);
    while (!failed && !(failed = cloche_process_read(process, 0, &event, err)) &&
           event->kind == CLOCHE_EVENT_DATA)
        fwrite(event->data, 1, event->size, stdout);
    cloche_process_free(process);
    return failed;
}

int main(void)
{
    struct cloche_error err;
    struct cloche_client *client = NULL;
    struct cloche_sandbox *sandbox = NULL;
    struct cloche_files *files = NULL;
    struct cloche_file_info *found = NULL;
    int failed =
        cloche_client_open(NULL, &client, &err) ||
        cloche_sandbox_create(client, "host",
                              &CLOCHE_SANDBOX_OPTIONS(.flags = CLOCHE_SANDBOX_EPHEMERAL), &sandbox,
                              &err) ||
        cloche_files_open(sandbox, &CLOCHE_FILES_OPTIONS(.root = "/workspace"), &files, &err) ||
        cloche_files_write(files, "make.sh", script, sizeof(script) - 1, NULL, &err) ||
        converse(sandbox, &err) || cloche_files_list(files, ".", NULL, &found, &err);
    for (const struct cloche_file_info *info = found; info; info = info->next)
        puts(info->path);
    if (failed)
        fprintf(stderr, "%s\n", err.message);
    cloche_file_info_free(found);
    cloche_files_free(files);
    cloche_sandbox_free(sandbox);
    cloche_client_free(client);
    return failed;
}
