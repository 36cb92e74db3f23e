/* What a keeper tells a virtual machine. */
#include "wire/machine.h"

#include <limits.h>

void machine_sandbox_encode(const struct machine_sandbox *sandbox, struct buffer *out)
{
    put_text(out, sandbox->hostname);
    put_u64(out, sandbox->memory_bytes);
    put_u64(out, sandbox->pids);
    put_u64(out, sandbox->shm_bytes);
    put_u8(out, sandbox->ipv6);
    put_u8(out, sandbox->restricted);
    put_u8(out, sandbox->nested_userns);
    put_u8(out, sandbox->hide_processes);
    put_u32(out, sandbox->mount_count);
    for (const struct machine_mount *mount = sandbox->mounts;
         mount < sandbox->mounts + sandbox->mount_count; mount++) {
        put_text(out, mount->target);
        put_text(out, mount->tmpfs_options);
        put_u8(out, mount->read_only);
        put_u8(out, mount->no_exec);
    }
}

void machine_sandbox_decode(struct reader *reader, struct machine_sandbox *out)
{
    out->hostname = read_text(reader, PATH_MAX);
    out->memory_bytes = read_u64(reader);
    out->pids = read_u64(reader);
    out->shm_bytes = read_u64(reader);
    out->ipv6 = read_u8(reader);
    out->restricted = read_u8(reader);
    out->nested_userns = read_u8(reader);
    out->hide_processes = read_u8(reader);
    out->mount_count = read_below(reader, MACHINE_MAX_MOUNTS + 1);
    for (struct machine_mount *mount = out->mounts; mount < out->mounts + out->mount_count;
         mount++) {
        mount->target = read_text(reader, PATH_MAX);
        mount->tmpfs_options = read_text(reader, PATH_MAX);
        mount->read_only = read_u8(reader);
        mount->no_exec = read_u8(reader);
    }
}

void machine_plan_encode(const struct machine_plan *plan, struct buffer *out)
{
    put_text(out, plan->qemu);
    put_u64(out, plan->shape.ram_bytes);
    put_u32(out, plan->shape.cpu_count);
    put_u32(out, plan->shape.kvm);
    put_u8(out, plan->host_image);
    put_u8(out, plan->has_workspace);
    machine_sandbox_encode(&plan->sandbox, out);
}

int machine_plan_decode(struct reader *reader, struct machine_plan *out)
{
    out->qemu = read_text(reader, PATH_MAX);
    out->shape.ram_bytes = read_u64(reader);
    out->shape.cpu_count = read_u32(reader);
    out->shape.kvm = read_u32(reader);
    out->host_image = read_u8(reader);
    out->has_workspace = read_u8(reader);
    machine_sandbox_decode(reader, &out->sandbox);
    return read_end(reader);
}
