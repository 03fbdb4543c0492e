import java.io.ByteArrayInputStream;
import java.io.ByteArrayOutputStream;
import java.nio.file.Files;
import java.nio.file.Path;
import java.security.KeyFactory;
import java.security.PrivateKey;
import java.security.cert.CertificateFactory;
import java.security.cert.X509Certificate;
import java.security.spec.PKCS8EncodedKeySpec;
import java.util.ArrayList;
import java.util.Base64;
import java.util.List;
import javax.xml.crypto.Data;
import javax.xml.crypto.NodeSetData;
import javax.xml.crypto.URIDereferencer;
import javax.xml.crypto.dsig.*;
import javax.xml.crypto.dsig.dom.DOMSignContext;
import javax.xml.crypto.dsig.dom.DOMValidateContext;
import javax.xml.crypto.dsig.keyinfo.KeyInfoFactory;
import javax.xml.crypto.dsig.spec.C14NMethodParameterSpec;
import javax.xml.crypto.dsig.spec.TransformParameterSpec;
import javax.xml.parsers.DocumentBuilder;
import javax.xml.parsers.DocumentBuilderFactory;
import javax.xml.transform.Transformer;
import javax.xml.transform.TransformerFactory;
import javax.xml.transform.dom.DOMSource;
import javax.xml.transform.stream.StreamResult;
import org.w3c.dom.Document;
import org.w3c.dom.Element;
import org.w3c.dom.Node;

/**
 * The SPI's signature profile on the JDK's XMLDSig, as an independent check of Cabine's.
 *
 * <p>java Xmldsig.java CERTIFICATE KEY (sign:PREFIX:FILE | verify:FILE)... signs in place, or prints true or false.
 */
public class Xmldsig {
    private final XMLSignatureFactory factory = XMLSignatureFactory.getInstance("DOM");
    private final DocumentBuilder parser = DocumentBuilderFactory.newDefaultNSInstance().newDocumentBuilder();
    private final Transformer writer = TransformerFactory.newInstance().newTransformer();
    private final X509Certificate certificate;
    private final PrivateKey key;

    Xmldsig(String certificateFile, String keyFile) throws Exception {
        certificate = (X509Certificate) CertificateFactory.getInstance("X.509")
                .generateCertificate(Files.newInputStream(Path.of(certificateFile)));
        byte[] der = Base64.getMimeDecoder().decode(Files.readString(Path.of(keyFile)).replaceAll("-----.*?-----", ""));
        key = KeyFactory.getInstance("RSA").generatePrivate(new PKCS8EncodedKeySpec(der));
    }

    byte[] sign(byte[] xml, String prefix) throws Exception {
        Document message = parser.parse(new ByteArrayInputStream(xml));
        KeyInfoFactory keys = factory.getKeyInfoFactory();
        var issuer = keys.newX509IssuerSerial(certificate.getIssuerX500Principal().getName(), certificate.getSerialNumber());
        var signedInfo = factory.newSignedInfo(
                factory.newCanonicalizationMethod(CanonicalizationMethod.EXCLUSIVE, (C14NMethodParameterSpec) null),
                factory.newSignatureMethod(SignatureMethod.RSA_SHA256, null),
                List.of(reference("#signer"), reference("", Transform.ENVELOPED), reference(null)));
        var context = new DOMSignContext(key, first(message, "Sgntr"));
        context.setDefaultNamespacePrefix(prefix);
        context.setURIDereferencer(profile(message));
        factory.newXMLSignature(signedInfo, keys.newKeyInfo(List.of(keys.newX509Data(List.of(issuer))), "signer")).sign(context);
        var signed = new ByteArrayOutputStream();
        writer.transform(new DOMSource(message), new StreamResult(signed));
        return signed.toByteArray();
    }

    boolean verify(byte[] xml) throws Exception {
        Document message = parser.parse(new ByteArrayInputStream(xml));
        var context = new DOMValidateContext(certificate.getPublicKey(), first(message, "Signature"));
        context.setURIDereferencer(profile(message));
        return factory.unmarshalXMLSignature(context).validate(context);
    }

    private Reference reference(String uri, String... before) throws Exception {
        List<Transform> transforms = new ArrayList<>();
        for (String algorithm : before) {
            transforms.add(factory.newTransform(algorithm, (TransformParameterSpec) null));
        }
        transforms.add(factory.newTransform(CanonicalizationMethod.EXCLUSIVE, (TransformParameterSpec) null));
        return factory.newReference(uri, factory.newDigestMethod(DigestMethod.SHA256, null), transforms, null, null);
    }

    /** No URI is the Document, and an empty one is the AppHdr. */
    private URIDereferencer profile(Document message) {
        return (reference, context) -> {
            String uri = reference.getURI();
            if (uri != null && !uri.isEmpty()) {
                return factory.getURIDereferencer().dereference(reference, context);
            }
            List<Node> nodes = new ArrayList<>();
            collect(first(message, uri == null ? "Document" : "AppHdr"), nodes);
            return (Data) (NodeSetData<Node>) nodes::iterator;
        };
    }

    private static void collect(Node node, List<Node> nodes) {
        nodes.add(node);
        for (int index = 0; node.hasAttributes() && index < node.getAttributes().getLength(); index++) {
            nodes.add(node.getAttributes().item(index));
        }
        for (Node child = node.getFirstChild(); child != null; child = child.getNextSibling()) {
            collect(child, nodes);
        }
    }

    private static Element first(Document message, String name) {
        return (Element) message.getElementsByTagNameNS("*", name).item(0);
    }

    public static void main(String[] arguments) throws Exception {
        Xmldsig xmldsig = new Xmldsig(arguments[0], arguments[1]);
        for (String argument : List.of(arguments).subList(2, arguments.length)) {
            String[] words = argument.split(":");
            Path file = Path.of(words[words.length - 1]);
            if (words[0].equals("sign")) {
                Files.write(file, xmldsig.sign(Files.readAllBytes(file), words[1]));
            } else {
                System.out.println(xmldsig.verify(Files.readAllBytes(file)));
            }
        }
    }
}
