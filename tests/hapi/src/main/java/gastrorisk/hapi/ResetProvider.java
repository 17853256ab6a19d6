package gastrorisk.hapi;

import ca.uhn.fhir.context.support.IValidationSupport;
import ca.uhn.fhir.jpa.dao.expunge.IExpungeEverythingService;
import ca.uhn.fhir.rest.annotation.Operation;
import ca.uhn.fhir.rest.api.server.RequestDetails;
import org.hl7.fhir.r4.model.Parameters;

/**
 * Implements {@code POST [base]/$reset}, which deletes all resources, versions and cached searches.
 *
 * <p>HAPI's own {@code $expunge} would require {@code allowMultipleDelete}, a non-default setting
 * that clients can observe.
 */
public record ResetProvider(
    IExpungeEverythingService expungeService, IValidationSupport validationSupport) {

  @Operation(name = "$reset", manualRequest = true)
  public Parameters resetStorage(RequestDetails request) {
    expungeService.expungeEverything(request);
    validationSupport.invalidateCaches();
    return new Parameters();
  }
}
