/* Linked into the programs of a sanitized build. They have no terminal and inherit no variable, so
 * their reports go to files in the folder REPORTS. */
#include <errno.h>
#include <fcntl.h>
#include <sanitizer/common_interface_defs.h>
#include <stdint.h>
#include <string.h>

#define OPTIONS "log_path=" REPORTS "/report:log_exe_name=1:print_stacktrace=1"

// NOLINTBEGIN(*-reserved-identifier,cert-dcl*)
#define DEFAULTS(tool, more)                                                             \
    __attribute__((visibility("default"))) const char *__##tool##_default_options(void); \
    const char *__##tool##_default_options(void)                                         \
    {                                                                                    \
        return OPTIONS more;                                                             \
    }
DEFAULTS(asan, ":quarantine_size_mb=4:allocator_may_return_null=1")
DEFAULTS(ubsan, "")
DEFAULTS(tsan, ":report_thread_leaks=0:die_after_fork=0")

/* The others end with _exit(), or cannot be stopped for a search. */
__attribute__((visibility("default"))) int __lsan_is_turned_off(void);
int __lsan_is_turned_off(void)
{
    return strcmp(program_invocation_short_name, "cloche-serve") != 0;
}
// NOLINTEND(*-reserved-identifier,cert-dcl*)

/* The gateway can open no file once it is at work. */
__attribute__((constructor)) static void open_early(void)
{
    if (strcmp(program_invocation_short_name, "cloche-gateway") != 0)
        return;
    int fd = open(REPORTS "/gateway", O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666);
    if (fd >= 0)
        __sanitizer_set_report_fd((void *)(intptr_t)fd); // NOLINT(*-no-int-to-ptr)
}
