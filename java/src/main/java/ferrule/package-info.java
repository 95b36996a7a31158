/**
 * Loads and calls exported models. Start at {@link ferrule.Model#load}.
 *
 * <p>Everything here may be shared between threads. Using what has been closed throws {@link
 * IllegalStateException}, closing twice does nothing, and a call that is under way when its model or its
 * arguments are closed runs to its end. Null is never a value: it throws {@link NullPointerException}.
 */
package ferrule;
