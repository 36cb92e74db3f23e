/* MCP's Streamable HTTP transport. */
#pragma once

#include "server/door/door.h"

/* The visit is authenticated. */
MUST_CHECK int mcp_endpoint(struct visit *visit, struct cloche_error *err);
