/* The installed library against real sandboxes. With an argument, makes one and kills itself. */
#include <cloche/cloche.h>
#include <dirent.h>
#include <errno.h>
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cmocka.h>

#define OK(call) assert_int_equal(call, 0)
#define ARGV(...) ((const char *[]){ __VA_ARGS__, NULL })

static struct cloche_client *client;
static struct cloche_sandbox *box;
static struct cloche_error err;

static int count_fds(void)
{
    int count = 0;
    DIR *dir = opendir("/proc/self/fd");
    while (readdir(dir))
        count++;
    closedir(dir);
    return count;
}

static void *run_many(void *name)
{
    for (int i = 0; i < 125; i++) {
        struct cloche_result *result = NULL;
        bool right = cloche_sandbox_run(box, ARGV("cat"),
                                        &CLOCHE_EXEC_OPTIONS(.stdin_data = name, .stdin_size = 1),
                                        &result, NULL) == 0 &&
                     result->stdout_data[0] == *(char *)name;
        cloche_result_free(result);
        if (!right)
            return name;
    }
    return NULL;
}

static void threads_share_a_handle_and_leave_no_descriptor_or_child(void **state)
{
    int fds = count_fds();
    pthread_t threads[8];
    for (int i = 0; i < 8; i++)
        OK(pthread_create(&threads[i], NULL, run_many, (void *)&"abcdefg\xff"[i]));
    for (int i = 0; i < 8; i++) {
        void *failed = NULL;
        pthread_join(threads[i], &failed);
        assert_null(failed);
    }
    assert_int_equal(count_fds(), fds);
    assert_int_equal(waitpid(-1, NULL, WNOHANG), -1);
}

static void options_from_a_newer_or_older_caller(void **state)
{
    struct {
        struct cloche_exec_options known;
        uint64_t newer;
    } options = { { .size = sizeof(options), .script = "exit 3" }, 0 };
    struct cloche_result *result = NULL;
    OK(cloche_sandbox_run(box, NULL, &options.known, &result, &err));
    assert_int_equal(result->exit_code, 3);
    cloche_result_free(result);
    options.newer = 1;
    assert_int_equal(cloche_sandbox_run(box, NULL, &options.known, &result, &err), -E2BIG);
    options.known.size = offsetof(struct cloche_exec_options, script);
    OK(cloche_sandbox_run(box, ARGV("true"), &options.known, &result, &err));
    cloche_result_free(result);
}

static void a_terminal_is_resized_and_interrupted(void **state)
{
    struct cloche_process *process = NULL;
    const struct cloche_event *event = NULL;
    struct cloche_result *result = NULL;
    OK(cloche_sandbox_exec(
        box, NULL,
        &CLOCHE_EXEC_OPTIONS(
                .flags = CLOCHE_EXEC_TTY | CLOCHE_EXEC_OPEN_STDIN,
                .script = "stty -echo -opost; printf .; read -r _; exec python3 -c '"
                          "import os, signal; signal.signal(2, signal.SIG_DFL); "
                          "print(*os.get_terminal_size()[::-1], flush=True); signal.pause()'"),
        &process, &err));
    OK(cloche_process_read(process, 0, &event, &err));
    assert_int_equal(cloche_process_read(process, 20, &event, &err), -ETIMEDOUT);
    OK(cloche_process_resize(process, 11, 22, &err));
    OK(cloche_process_write(process, "\n", 1, &err));
    OK(cloche_process_read(process, 0, &event, &err));
    assert_memory_equal(event->data, "11 22", 5);
    assert_true(event->source == CLOCHE_TERMINAL && event->offset == 1 && event->time_us > 0);
    OK(cloche_process_interrupt(process, &err));
    OK(cloche_process_wait(process, &result, &err));
    assert_int_equal(result->signal, SIGINT);
    assert_int_equal(cloche_process_signal(process, SIGTERM, &err), -ENOENT);
    cloche_result_free(result);
    cloche_process_free(process);
}

static void *cancel_soon(void *cancel)
{
    usleep(50000);
    cloche_cancel_trigger(cancel);
    return NULL;
}

static void a_call_is_cancelled_even_in_a_flood(void **state)
{
    const char *scripts[] = { "sleep 99", "yes" };
    for (int i = 0; i < 2; i++) {
        struct cloche_cancel *cancel = NULL;
        struct cloche_result *result = NULL;
        pthread_t thread;
        OK(cloche_cancel_new(&cancel, &err));
        OK(pthread_create(&thread, NULL, cancel_soon, cancel));
        assert_int_equal(
            cloche_sandbox_run(box, NULL,
                               &CLOCHE_EXEC_OPTIONS(.script = scripts[i], .cancel = cancel),
                               &result, &err),
            -ECANCELED);
        assert_string_equal(err.type, "cancelled");
        pthread_join(thread, NULL);
        cloche_cancel_free(cancel);
    }
}

static void a_background_command_outlives_its_handle(void **state)
{
    struct cloche_process *first = NULL;
    struct cloche_process *second = NULL;
    struct cloche_result *result = NULL;
    OK(cloche_sandbox_exec(
        box, ARGV("cat"),
        &CLOCHE_EXEC_OPTIONS(.flags = CLOCHE_EXEC_BACKGROUND | CLOCHE_EXEC_OPEN_STDIN), &first,
        &err));
    assert_true(cloche_process_pid(first) > 1);
    OK(cloche_sandbox_attach(box, cloche_process_id(first), 0, NULL, &second, &err));
    cloche_process_free(first);
    OK(cloche_process_write(second, "a\0\xff", 3, &err));
    OK(cloche_process_close_stdin(second, &err));
    OK(cloche_process_wait(second, &result, &err));
    assert_int_equal(result->stdout_size, 3);
    assert_memory_equal(result->stdout_data, "a\0\xff", 3);
    cloche_result_free(result);
    cloche_process_free(second);
}

static void files_through_a_rooted_handle(void **state)
{
    struct cloche_files *files = NULL;
    struct cloche_file_info *info = NULL;
    struct cloche_stream *watch = NULL;
    const struct cloche_event *event = NULL;
    char *data = NULL;
    size_t size = 0;
    bool exists = true;
    OK(cloche_files_open(box, &CLOCHE_FILES_OPTIONS(.root = "/workspace"), &files, &err));
    OK(cloche_files_watch(files, ".", NULL, &watch, &err));
    OK(cloche_files_mkdir(files, "d", &CLOCHE_FILE_OPTIONS(.mode = 0750), &err));
    OK(cloche_stream_read(watch, 0, &event, &err));
    assert_non_null(strstr(event->data, "/workspace/d"));
    OK(cloche_files_write(files, "d/\xfe", "one two", 7, &CLOCHE_FILE_OPTIONS(.owner = "user"),
                          &err));
    OK(cloche_files_replace(files, "d/\xfe", "two", "2", NULL, &err));
    OK(cloche_files_download(files, "d", "out", NULL, &err));
    OK(cloche_files_upload(files, "out/\xfe", "up", NULL, &err));
    OK(cloche_files_copy(files, "up", "copy", NULL, &err) |
       cloche_files_move(files, "copy", "d", NULL, &err));
    OK(cloche_files_chmod(files, "d/copy", 0400, NULL, &err) |
       cloche_files_chown(files, "d/copy", "7:8", NULL, &err));
    OK(cloche_files_read(files, "d/copy", &CLOCHE_FILE_OPTIONS(.offset = 2), &data, &size, &err));
    assert_string_equal(data, "e 2");
    OK(cloche_files_find(files, ".", "d/*", &info, &err));
    assert_true(info->read_only && info->gid == 8 && info->size_bytes == 5 &&
                info->modified_at_ms > 0);
    assert_string_equal(info->next->name, "\xfe");
    assert_string_equal(info->next->owner, "user");
    cloche_file_info_free(info);
    assert_int_equal(cloche_files_stat(files, "../etc", NULL, &info, &err), -EACCES);
    OK(cloche_files_remove(files, "d", &CLOCHE_FILE_OPTIONS(.flags = CLOCHE_FILE_RECURSIVE), &err));
    OK(cloche_files_exists(files, "d", &exists, &err));
    assert_false(exists);
    cloche_free(data);
    cloche_stream_free(watch);
    cloche_files_free(files);
}

static void the_lifecycle_and_who_owns_it(void **state)
{
    struct cloche_sandbox *own = NULL;
    struct cloche_sandbox *other = NULL;
    struct cloche_sandbox_info *info = NULL;
    OK(cloche_sandbox_create(client, "host",
                             &CLOCHE_SANDBOX_OPTIONS(.name = "own", .main = ARGV("sleep", "99")),
                             &own, &err));
    OK(cloche_sandbox_open(client, "own", &other, &err));
    assert_false(cloche_sandbox_owns_lifetime(other));
    OK(cloche_sandbox_pause(own, NULL, &err) | cloche_sandbox_resume(own, NULL, &err));
    OK(cloche_sandbox_drain(own, NULL, &err));
    assert_int_equal(cloche_sandbox_ping(own, 0, &err), -ESRCH);
    OK(cloche_sandbox_start(own, NULL, &err) | cloche_sandbox_set_ttl(own, 99000, &err));
    assert_int_equal(cloche_sandbox_wait(other, 10, NULL, &err), -ETIMEDOUT);
    cloche_sandbox_free(own);
    OK(cloche_sandbox_inspect(other, &info, &err));
    assert_string_equal(info->reason, "killed");
    assert_int_equal(info->signal, SIGKILL);
    OK(cloche_sandbox_remove(other, NULL, &err));
    cloche_sandbox_info_free(info);
    cloche_sandbox_free(other);
}

static void create_and_die(const char *detach)
{
    uint64_t flags = strcmp(detach, "at-create") == 0 ? CLOCHE_SANDBOX_DETACHED : 0;
    OK(cloche_sandbox_create(client, "host", &CLOCHE_SANDBOX_OPTIONS(.flags = flags), &box, &err));
    if (strcmp(detach, "later") == 0)
        OK(cloche_sandbox_detach(box, &err));
    if (strcmp(detach, "at-start") == 0) {
        OK(cloche_sandbox_stop(box, NULL, &err));
        OK(cloche_sandbox_start(box, &CLOCHE_CHANGE_OPTIONS(.flags = CLOCHE_CHANGE_DETACHED),
                                &err));
    }
    dprintf(STDOUT_FILENO, "%s %d\n", cloche_sandbox_id(box), cloche_sandbox_owns_lifetime(box));
    raise(SIGKILL);
}

int main(int argc, char **argv)
{
    OK(cloche_client_open(NULL, &client, &err));
    if (argc > 1)
        create_and_die(argv[1]);
    OK(cloche_sandbox_create(
        client, "host", &CLOCHE_SANDBOX_OPTIONS(.flags = CLOCHE_SANDBOX_EPHEMERAL), &box, &err));
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(threads_share_a_handle_and_leave_no_descriptor_or_child),
        cmocka_unit_test(options_from_a_newer_or_older_caller),
        cmocka_unit_test(a_terminal_is_resized_and_interrupted),
        cmocka_unit_test(a_call_is_cancelled_even_in_a_flood),
        cmocka_unit_test(a_background_command_outlives_its_handle),
        cmocka_unit_test(files_through_a_rooted_handle),
        cmocka_unit_test(the_lifecycle_and_who_owns_it),
    };
    int failed = cmocka_run_group_tests(tests, NULL, NULL);
    cloche_sandbox_free(box);
    cloche_client_free(client);
    box = NULL;
    client = NULL;
    return failed;
}
