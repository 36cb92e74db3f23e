/* The names inside CLOCHE_HOME. They are a stored format; docs/architecture.md describes it. */
#pragma once

enum { SANDBOX_ID_LENGTH = 16, COMMAND_ID_LENGTH = 12 };

#define HOME_STORE "cloche.db"
#define HOME_NODE "node.json"
#define HOME_LOCKS "locks"
#define HOME_SANDBOXES "sandboxes"
#define HOME_IMAGES "images"
#define HOME_SNAPSHOTS "snapshots"
#define HOME_VOLUMES "volumes"
#define HOME_STACKS "stacks"
#define HOME_LAYERS "layers"
#define HOME_DOWNLOADS "downloads"
#define HOME_WORK "work"
#define HOME_VM "vm"
#define HOME_UPLOADS "uploads"
#define HOME_STEPS "steps"
#define HOME_BUILDS "builds"
#define HOME_SIGN_INS "sign-ins"

/* Beside a sandbox's folder, so that it can outlast it: sandboxes/ID.status */
#define STATUS_SUFFIX ".status"
#define STATUS_DRAFT_SUFFIX ".draft"

/* In sandboxes/ID/. */
#define SANDBOX_CGROUPS "cgroups"
#define SANDBOX_SOCKET "keeper.sock"
#define SANDBOX_DISK "disk" /* after N rollbacks, disk.N */
#define SANDBOX_SECRETS "secrets.json"
#define SANDBOX_AUTHORITY "ca.pem"
#define SANDBOX_MEMORY "memory"      /* of a virtual machine that is asleep */
#define SANDBOX_BOOTED "booted"      /* booted.N: the disk has gone on from its snapshot's memory */
#define SANDBOX_LEDGER "ledger.json" /* of a provider that has no keeper */
#define SANDBOX_RENTAL "rental.json" /* an OpenSandbox server may have a sandbox for this one */
#define RENTAL_LABEL "cloche.id"     /* and there it has this in its metadata */
#define SANDBOX_ANNEX "annex.json"
#define SANDBOX_APPLIED "applied"
#define SANDBOX_OLD_RULES "old-rules"

/* A sandbox's disk and a layer have a folder for each overlay: these, and those of `host`. */
#define PART_ROOT "root"
#define PART_WORKSPACE "workspace"

/* In layers/KEY/, stacks/ID/ and volumes/NAME/. */
#define LAYER_FACTS "layer.json"
#define LAYER_BLOB "blob"
#define STACK_FACTS "stack.json"
#define STACK_CONFIG "config.json"
#define STACK_MEMORY "memory"
#define VOLUME_FACTS "volume.json"
#define VOLUME_DATA "data"

/* vm/kernel/, and what is in it. */
#define VM_KERNEL "kernel"
#define KERNEL_FACTS "kernel.json"
#define KERNEL_IMAGE "vmlinuz"
#define KERNEL_MODULES "modules.cpio"
#define KERNEL_TEMPLATES "templates"

/* The kinds of note that more than one part reads. */
#define KIND_COMPUTER "computer"
#define KIND_LEASE "lease"
#define KIND_REQUEST "request"
#define KIND_TEMPLATE "template"
