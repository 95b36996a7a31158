# The plugin, libferrule_pjrt.so.
