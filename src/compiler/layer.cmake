# The compiler layer has no third-party libraries.
