/* Choosing a virtual machine for a spec, and having cloche-vm start it. */
#include <fcntl.h>
#include <inttypes.h>
#include <sched.h>
#include <stdio.h>
#if defined(__x86_64__)
#include <cpuid.h>
#endif

#include "base/clock.h"
#include "base/fd.h"
#include "base/text.h"
#include "image/image.h"
#include "keeper/command.h"
#include "model/home.h"
#include "wire/rights.h"

enum { MAX_USUAL_CPUS = 8, MAX_CPUS = 255, ROOM_PIDS = 512 };
enum { BOOT_TIMEOUT_MS = 300000, FORWARD_TIMEOUT_MS = 1000 };
/* Machines whose RAM rounds to the same share a template. */
#define RAM_STEP_BYTES (128 * MIB)
#define KERNEL_BYTES (160 * MIB)
#define QEMU_BYTES (384 * MIB)
#define KERNEL_FOLDER "../" HOME_VM "/" VM_KERNEL

/* Only there do its libraries come along into its sandbox. */
static int find_qemu(struct machine *machine, struct cloche_error *err)
{
    static const char *const places[] = { "/usr/local/bin/qemu-system-x86_64",
                                          "/usr/bin/qemu-system-x86_64" };
#if defined(__x86_64__)
    for (size_t i = 0; !machine->qemu && i < ARRAY_SIZE(places); i++)
        machine->qemu = access(places[i], X_OK) == 0 ? places[i] : NULL;
    return machine->qemu
               ? 0
               : error_say(err, -EOPNOTSUPP, "the vm provider needs %s; install qemu-system-x86",
                           places[1]);
#else
    (void)machine;
    (void)places;
    return error_say(err, -EOPNOTSUPP, "the vm provider runs only on x86-64");
#endif
}

/* Without VMX or SVM a machine may still have /dev/kvm, but only for kernels made for it. */
static const char *why_no_kvm(void)
{
#if defined(__x86_64__)
    enum { VMX = 1 << 5, SVM = 1 << 2 };
    unsigned basic[4] = { 0 };
    unsigned extended[4] = { 0 };
    __get_cpuid(1, &basic[0], &basic[1], &basic[2], &basic[3]);
    __get_cpuid(0x80000001, &extended[0], &extended[1], &extended[2], &extended[3]);
    if (!(basic[2] & VMX) && !(extended[2] & SVM))
        return "the CPU offers no virtualization";
#endif
    auto_close int fd = open("/dev/kvm", O_RDWR | O_CLOEXEC);
    return fd >= 0 ? NULL : errno == EACCES ? "you may not open /dev/kvm" : "there is no /dev/kvm";
}

static int choose_accelerator(struct machine *machine, json_t *warnings, struct cloche_error *err)
{
    const char *chosen = getenv("CLOCHE_VM_ACCEL");
    bool kvm = text_equal(chosen, "kvm");
    if (text_equal(chosen, "emulation"))
        return 0;
    if (chosen && *chosen && !kvm)
        return error_say(err, -EINVAL, "CLOCHE_VM_ACCEL is '%s'; set it to kvm or emulation",
                         chosen);
    const char *why = why_no_kvm();
    machine->shape.kvm = !why;
    if (why && kvm)
        return error_say(err, -EOPNOTSUPP, "CLOCHE_VM_ACCEL asks for KVM, but %s", why);
    if (why)
        add_item(
            warnings,
            json_sprintf("%s, so the virtual machine is emulated. That is slow, and QEMU does "
                         "not promise it as a security boundary; set CLOCHE_VM_ACCEL to kvm to "
                         "refuse it, or to emulation to accept it",
                         why));
    return 0;
}

/* The limit holds for commands, and the guest's kernel needs some more. */
static void choose_shape(const struct spec *spec, struct machine_shape *shape)
{
    uint64_t limit = spec_memory_bytes(spec);
    shape->ram_bytes =
        (limit + limit / 50 + KERNEL_BYTES + RAM_STEP_BYTES - 1) / RAM_STEP_BYTES * RAM_STEP_BYTES;
    cpu_set_t cpus = { 0 };
    sched_getaffinity(0, sizeof(cpus), &cpus);
    uint64_t wanted = spec->millicpus ? (spec->millicpus + 999) / 1000 : MAX_USUAL_CPUS;
    uint64_t available = (uint64_t)LESSER(GREATER(CPU_COUNT(&cpus), 1), MAX_CPUS);
    shape->cpu_count = (uint32_t)LESSER(wanted, available);
}

int machine_prepare(struct keeper *keeper, json_t *warnings, struct cloche_error *err)
{
    struct machine *machine = &keeper->machine;
    if (find_qemu(machine, err) < 0 || choose_accelerator(machine, warnings, err) < 0)
        return negative(err->code);
    choose_shape(&keeper->spec, &machine->shape);
    if (!get_flag(keeper->spec.json, "disk_only"))
        machine->memory = get_member(keeper->image, "memory");
    if (machine->memory) {
        machine->shape.ram_bytes = (uint64_t)get_integer(machine->memory, "ram_bytes", 0);
        machine->shape.cpu_count = (uint32_t)get_integer(machine->memory, "cpu_count", 0);
    }
    /* The guest enforces the rest, so these are only a guard against QEMU itself. */
    machine->room = keeper->spec;
    machine->room.memory_bytes = machine->room.pids = 0;
    machine->room.usual_memory_bytes = machine->shape.ram_bytes + QEMU_BYTES;
    machine->room.usual_pids = ROOM_PIDS;
    machine->room.nested_userns = machine->room.hide_processes = false;
    return 0;
}

static void describe_plan(const struct keeper *keeper, struct pool *pool, struct buffer *out)
{
    const struct spec *spec = &keeper->spec;
    struct machine_plan plan = {
        keeper->machine.qemu,
        keeper->machine.shape,
        image_is_host(keeper->image),
        spec->workspace != NULL,
        { keeper->hostname, spec_memory_bytes(spec), spec_pids(spec), spec->shm_bytes,
          keeper->isolation.wiring.ipv6, spec->restricted, spec->nested_userns,
          spec->hide_processes, (uint32_t)spec->mount_count },
    };
    for (size_t i = 0; i < spec->mount_count; i++) {
        const struct spec_mount *mount = &spec->mounts[i];
        struct buffer options = { 0 };
        if (mount->type == MOUNT_TMPFS)
            buffer_add_format(&options, "size=%" PRIu64 ",mode=%o,uid=%u,gid=%u",
                              mount->size_bytes ? mount->size_bytes : spec->default_tmpfs_bytes,
                              mount->mode, keeper->isolation.user.uid, keeper->isolation.user.gid);
        plan.sandbox.mounts[i] =
            (struct machine_mount){ mount->target, pool_take(pool, buffer_text(&options)),
                                    mount->read_only, mount->no_exec };
    }
    machine_plan_encode(&plan, out);
}

static int order_boot(struct keeper *keeper, const int files[MACHINE_FILE_COUNT], int cancel_fd,
                      struct cloche_error *err)
{
    auto_pool struct pool pool = { 0 };
    auto_buffer struct buffer plan = { 0 };
    describe_plan(keeper, &pool, &plan);
    int r = pool.failed ? -ENOMEM : stand_in_open(keeper, ORDER_BOOT, -1);
    auto_channel struct channel stream = channel_take(GREATER(r, -1), GUEST_MAX_REPORT_BYTES);
    for (size_t i = 0; r >= 0 && i < MACHINE_FILE_COUNT; i++)
        r = rights_send(stream.fd, 0, &files[i], files[i] >= 0);
    if (r >= 0)
        r = channel_send_buffer(&stream, MACHINE_PLAN, &plan);
    if (r < 0)
        return error_set(err, r, "start the virtual machine");
    return stand_in_await(keeper, &stream, "the virtual machine did not start", cancel_fd,
                          deadline_after(BOOT_TIMEOUT_MS), err);
}

static int open_program(const char *name)
{
    char path[PATH_MAX];
    int r = sibling_find(name, path);
    return r < 0 ? r : or_errno(open(path, O_RDONLY | O_CLOEXEC));
}

static int boot_afresh(struct keeper *keeper, int files[MACHINE_FILE_COUNT], int cancel_fd,
                       struct cloche_error *err)
{
    auto_close int folder_fd = dir_open(keeper->sandboxes_fd, KERNEL_FOLDER);
    if (folder_fd == -ENOENT)
        return error_typed(err, -ENOENT, "not_set_up",
                           "the vm provider has no kernel yet; run 'cloche vm setup' once");
    files[MACHINE_KERNEL] = or_errno(openat(folder_fd, KERNEL_IMAGE, O_RDONLY | O_CLOEXEC));
    files[MACHINE_MODULES] = or_errno(openat(folder_fd, KERNEL_MODULES, O_RDONLY | O_CLOEXEC));
    files[MACHINE_AGENT] = open_program("cloche-guest");
    files[MACHINE_INIT] = open_program("cloche-init");
    for (size_t i = 0; i <= MACHINE_INIT; i++) {
        if (files[i] >= 0)
            continue;
        error_set(err, files[i], "open the virtual machine's %s",
                  i < MACHINE_AGENT ? "kernel" : "programs");
        return error_advise(err, i < MACHINE_AGENT ? "run 'cloche vm setup'" : "reinstall Cloche");
    }
    struct template template;
    if (template_open(&keeper->machine, folder_fd, files, &template, err) < 0)
        return negative(err->code);
    int r = order_boot(keeper, files, cancel_fd, err);
    if (files[MACHINE_DRAFT] >= 0)
        keeper->machine.saved_bytes = (uint64_t)lseek(files[MACHINE_DRAFT], 0, SEEK_CUR);
    template_close(&template, files, r);
    return r;
}

/* Memory fits the disk only as the snapshot left it. Returns 1 if no guest has had this one yet. */
static int claim_disk(const struct keeper *keeper, struct cloche_error *err)
{
    char name[48];
    snprintf(name, sizeof(name), SANDBOX_BOOTED ".%" PRId64,
             get_integer(keeper->launch, "rollbacks", 0));
    int r = file_create(keeper->folder_fd, name, 0600, NULL, 0);
    if (r == 0 && !keeper->spec.ephemeral)
        r = path_sync(keeper->folder_fd, ".");
    return r == -EEXIST ? 0 : r < 0 ? error_set(err, r, "write to the sandbox's folder") : 1;
}

static int restore(struct keeper *keeper, int files[MACHINE_FILE_COUNT], int cancel_fd,
                   struct cloche_error *err)
{
    const struct machine *machine = &keeper->machine;
    bool kvm = text_equal(get_text(machine->memory, "accelerator"), "kvm");
    char path[PATH_MAX];
    snprintf(path, sizeof(path), "../" HOME_STACKS "/%s/" STACK_MEMORY,
             get_text(keeper->image, "id"));
    files[MACHINE_MEMORY] = openat(keeper->sandboxes_fd, path, O_RDONLY | O_CLOEXEC);
    int r = files[MACHINE_MEMORY] < 0 ? error_errno(err, "open it")
            : kvm != machine->shape.kvm
                ? error_say(err, -EOPNOTSUPP, "it was saved %s KVM", kvm ? "with" : "without")
                : order_boot(keeper, files, cancel_fd, err);
    if (r == 0)
        return 0;
    error_wrap(err, r, "restore the snapshot's memory");
    return error_advise(err, get_flag(keeper->launch, "first")
                                 ? "--disk-only starts without it"
                                 : "the next start will be from its disk alone");
}

int machine_boot(struct keeper *keeper, int cancel_fd, struct cloche_error *err)
{
    struct machine *machine = &keeper->machine;
    int fresh = machine->memory ? claim_disk(keeper, err) : 0;
    if (fresh < 0)
        return fresh;
    machine->memory = fresh ? machine->memory : NULL;
    /* Held back until the guest is awake, and so taken before it drops the rest. */
    const json_t *commands = get_member(machine->memory, "commands");
    for (size_t i = 0; i < json_array_size(commands); i++)
        if (command_adopt(keeper, json_array_get(commands, i), err) < 0)
            return negative(err->code);

    int files[MACHINE_FILE_COUNT];
    for (size_t i = 0; i < MACHINE_FILE_COUNT; i++)
        files[i] = -1;
    int r =
        fresh ? restore(keeper, files, cancel_fd, err) : boot_afresh(keeper, files, cancel_fd, err);
    const char *origin = fresh ? "snapshot" : files[MACHINE_MEMORY] >= 0 ? "template" : "boot";
    for (size_t i = 0; i < MACHINE_FILE_COUNT; i++)
        close_fd(&files[i]);
    set_member(keeper->status, "vm",
               json_pack("{s:s,s:I,s:i,s:s,s:b}", "accelerator",
                         machine->shape.kvm ? "kvm" : "emulation", "ram_bytes",
                         (json_int_t)machine->shape.ram_bytes, "cpu_count",
                         (int)machine->shape.cpu_count, "started_from", origin, "saved", false));
    return r;
}

void machine_forward(struct keeper *keeper, uint16_t port, bool udp)
{
    struct cloche_error ignored;
    int fd = stand_in_open(keeper, udp ? ORDER_UDP_PORT : ORDER_TCP_PORT, -1);
    auto_channel struct channel stream = channel_take(GREATER(fd, -1), GUEST_MAX_REPORT_BYTES);
    if (fd >= 0 && stand_in_add_number(keeper, port) == 0 && !keeper->frozen)
        BEST_EFFORT(guest_await_answer(&stream, "forward a port", -1,
                                       deadline_after(FORWARD_TIMEOUT_MS), &ignored));
}
