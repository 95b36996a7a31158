/**
 * The DJL engine "Ferrule". DJL finds it on the class path; a translator needs only {@link
 * ferrule.djl.Values}, and that only for what is not an array.
 */
package ferrule.djl;
