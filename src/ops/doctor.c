/* system.doctor and system.gc. What the machine supports is found by trying it in real sandboxes,
 * so the advice is the very one that a run would give. */
#include <linux/magic.h>
#include <stdio.h>
#include <sys/utsname.h>
#include <sys/vfs.h>

#include "base/text.h"
#include "ops/handlers.h"

const struct field doctor_fields[] = {
    { "leaks", "Only look for what is ours and has no owner.", .type = FIELD_FLAG },
    { 0 },
};

static const struct trial {
    const char *name;
    const char *spec;
    const char *script; /* says what works and exits 0, or says what to do */
} trials[] = {
    { "sandbox", "{}", "echo namespaces, the overlay root and the system call filter work" },
    { "users", "{}",
      "ids=0; while read -r _ _ count; do ids=$((ids + count)); done </proc/self/uid_map\n"
      "[ $ids -gt 1 ] && echo each sandbox has $ids ids && exit\n"
      "echo 'each sandbox has one user only; for more, leave CLOCHE_IDS unset, install the uidmap "
      "package and have root "
      "run: usermod --add-subuids 100000-165535 --add-subgids 100000-165535 YOU (with a range "
      "that /etc/subuid does not use yet)'; exit 1" },
    { "memory limit", "{\"memory_bytes\":67108864}", "echo --memory is enforced" },
    { "process limit", "{\"pids\":64}", "echo --pids is enforced" },
    { "cpu limit", "{\"cpus\":1}", "echo --cpus is enforced" },
    { "network", "{\"network\":{\"mode\":\"public\"}}", "echo sandboxes can be given one" },
    { "disk limit", "{\"disk_bytes\":16777216}", "echo --disk is enforced" },
    { "host image", "{}",
      "[ -w /usr ] && echo /usr is copy-on-write, and sudo works && exit\n"
      "echo '/usr is read-only inside, and there is no sudo; for those, run as root with /usr on "
      "ext4, XFS or Btrfs'; exit 1" },
    { "vm", "{\"provider\":\"vm\"}",
      "read -r _ _ release _ </proc/version; printf 'Linux %s boots, ' \"$release\"\n"
      "grep -qs kvm-clock /sys/devices/system/clocksource/*/available_clocksource && echo with KVM "
      "||\n"
      "echo under emulation, which QEMU does not promise as a security boundary" },
};

static bool add_check(json_t *checks, const char *name, bool ok, const char *detail)
{
    char line[1024];
    text_printable(line, sizeof(line), detail, strcspn(detail, "\n"));
    add_item(checks, json_pack("{s:s,s:b,s:s}", "name", name, "ok", ok, "detail", line));
    return ok;
}

static bool check_kernel(json_t *checks)
{
    struct utsname machine = { 0 };
    uname(&machine);
    char detail[256];
    bool ok = strverscmp(machine.release, "6.1") >= 0;
    snprintf(detail, sizeof(detail), "Linux %s%s", machine.release,
             ok ? "" : "; upgrade to 6.1 or later");
    return add_check(checks, "kernel", ok, detail);
}

static bool is_mounted(const char *path, long magic)
{
    struct statfs status;
    return statfs(path, &status) == 0 && status.f_type == magic;
}

static void check_cgroups(json_t *checks)
{
    const char *kind = is_mounted("/sys/fs/cgroup", CGROUP2_SUPER_MAGIC)           ? "v2"
                       : is_mounted("/sys/fs/cgroup/unified", CGROUP2_SUPER_MAGIC) ? "hybrid"
                       : is_mounted("/sys/fs/cgroup/memory", CGROUP_SUPER_MAGIC)   ? "v1"
                                                                                   : NULL;
    add_check(checks, "cgroups", kind, kind ? kind : "none; mount cgroup2 at /sys/fs/cgroup");
}

/* Only advice: a machine may never run a computer. */
static void check_browser(json_t *checks)
{
    auto_json json_t *missing = computer_missing_packages();
    auto_buffer struct buffer advice = { 0 };
    size_t count = json_array_size(missing);
    buffer_add_text(&advice, count ? "only computers from host need this: apt-get install"
                                   : "host has Chromium and an X server");
    for (size_t i = 0; i < count; i++)
        buffer_add_format(&advice, " %s", json_string_value(json_array_get(missing, i)));
    add_check(checks, "computers", count == 0, buffer_text(&advice) ?: "");
}

static bool attempt(const struct call *call, const struct trial *trial, json_t *checks)
{
    auto_json json_t *args = json_read(trial->spec, strlen(trial->spec));
    auto_json json_t *result = NULL;
    struct cloche_error error;
    set_text(args, "image", "host");
    set_integer(args, "timeout_ms", 30000);
    set_member(args, "argv", json_pack("[s,s,s]", "sh", "-c", trial->script));
    struct call own = call_of_our_own(call);
    if (ops_call(&own, "sandbox.run", args, &result, &error) < 0)
        return add_check(checks, trial->name, false, error.message);
    const char *message = get_text(result, "message");
    return add_check(checks, trial->name, get_integer(result, "exit_code", 1) == 0,
                     message ? message : get_text(result, "stdout"));
}

static int audit_all(struct manager *manager, bool collect, json_t **out, struct cloche_error *err)
{
    auto_json json_t *audit = NULL;
    auto_json json_t *leaks = json_array();
    if (computers_audit(manager, collect, leaks, err) < 0 ||
        manager_audit(manager, collect, &audit, err) < 0)
        return negative(err->code);
    if (json_array_extend(get_member(audit, "leaks"), leaks) < 0)
        return error_oom(err);
    *out = take_ptr(&audit);
    return 0;
}

int op_doctor(const struct request *request, json_t **out, struct cloche_error *err)
{
    auto_json json_t *audit = NULL;
    auto_json json_t *checks = json_array();
    int r = audit_all(request->call->manager, false, &audit, err);
    if (r < 0)
        return r;
    json_t *leaks = get_member(audit, "leaks");
    bool ok = json_array_size(leaks) == 0;
    if (!get_flag(request->args, "leaks")) {
        ok = check_kernel(checks);
        add_check(checks, "state", true, manager_home(request->call->manager));
        check_cgroups(checks);
        check_browser(checks);
        bool runs = attempt(request->call, &trials[0], checks);
        for (size_t i = 1; runs && i < ARRAY_SIZE(trials); i++)
            attempt(request->call, &trials[i], checks);
        ok &= runs;
    }
    *out = json_pack("{s:b,s:O,s:O}", "ok", ok, "checks", checks, "leaks", leaks);
    return *out ? 0 : error_oom(err);
}

int op_gc(const struct request *request, json_t **out, struct cloche_error *err)
{
    return audit_all(request->call->manager, true, out, err);
}
