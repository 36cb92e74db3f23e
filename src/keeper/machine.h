/* The keeper's side of a virtual machine, which cloche-vm runs in a native sandbox. */
#pragma once

#include "model/spec.h"
#include "wire/machine.h"

struct keeper;

struct machine {
    const char *qemu;
    struct machine_shape shape;
    struct spec room;     /* of that native sandbox */
    const json_t *memory; /* what the image says of the memory to restore, or NULL */
    bool saved;           /* SANDBOX_MEMORY is as the guest is now */
    uint64_t saved_bytes; /* in all, which the host counts as the sandbox's writing */
    bool shelved;         /* and the guest is nowhere else */
};

/* machine.c */
/* Call before anything is built. */
MUST_CHECK int machine_prepare(struct keeper *keeper, json_t *warnings, struct cloche_error *err);
/* Call once cloche-vm is ready and the network is. */
MUST_CHECK int machine_boot(struct keeper *keeper, int cancel_fd, struct cloche_error *err);
/* Has what comes to a port of the native sandbox go on into the guest. */
void machine_forward(struct keeper *keeper, uint16_t port, bool udp);

/* templates.c: memory that was saved just after a boot, for other machines to start from. */
struct template
{
    int folder_fd; /* is locked while there is a draft */
    char name[24];
    int64_t most; /* that are kept */
};
/* Sets MACHINE_MEMORY, or MACHINE_DRAFT if there is no template yet, or neither if none are kept.
 */
MUST_CHECK int template_open(const struct machine *machine, int kernel_folder_fd,
                             int files[MACHINE_FILE_COUNT], struct template *out,
                             struct cloche_error *err);
/* Keeps the draft if the machine booted, and drops a template from which it failed to. outcome is
 * how the start went. */
void template_close(struct template *template, const int files[MACHINE_FILE_COUNT], int outcome);

/* sleep.c. The keeper waits for these. */
/* Has the guest come to rest, if it will. Call before the freezer. */
void machine_lull(struct keeper *keeper);
/* Call after the thaw. If it fails, cloche-vm exits and says why. */
void machine_wake(struct keeper *keeper);
/* These two need it frozen. This one moves its memory to the disk. */
MUST_CHECK int machine_shelve(struct keeper *keeper, struct cloche_error *err);
/* Puts its memory in a lease's folder, and gives what a stack must say of it. */
MUST_CHECK int machine_lend_memory(struct keeper *keeper, const char *lease, json_t **out,
                                   struct cloche_error *err);
