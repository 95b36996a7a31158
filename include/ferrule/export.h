#pragma once

/// Marks what libferrule.so exports.
#define FERRULE_API [[gnu::visibility("default")]]
