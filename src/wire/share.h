/* How a virtual machine gets its files: the kernel's FUSE messages, over a serial port. */
#pragma once

#include <linux/fuse.h>
#include <stdbool.h>

enum {
    SHARE_MAX_DATA_BYTES = 512 << 10,
    SHARE_MAX_MESSAGE_BYTES = SHARE_MAX_DATA_BYTES + 4096,
    /* An opcode of our own. Its answer says that all before it has arrived. */
    SHARE_BARRIER = 0,
};

/* Notifications, whose unique is 0, may come before the answer. */
static inline bool share_is_answered(uint32_t opcode)
{
    return opcode != FUSE_FORGET && opcode != FUSE_BATCH_FORGET;
}
