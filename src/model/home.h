/* The names inside CLOCHE_HOME. They are a stored format; docs/architecture.md describes it. */
#pragma once

enum { SANDBOX_ID_LENGTH = 16 };

#define HOME_STORE "cloche.db"
#define HOME_LOCKS "locks"
#define HOME_SANDBOXES "sandboxes"

/* Beside a sandbox's folder, so that it can outlast it: sandboxes/ID.status */
#define STATUS_SUFFIX ".status"
#define STATUS_DRAFT_SUFFIX ".draft"

/* In sandboxes/ID/. */
#define SANDBOX_CGROUPS "cgroups"
#define SANDBOX_SOCKET "keeper.sock"
#define SANDBOX_DISK "disk"
