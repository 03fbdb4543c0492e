"""Statement files for the tests, typed out here so that they owe nothing to the reader or to the simulator."""

import io
import zipfile

HEADER = (
    "participanteDireto,valor,creditoOuDebito,situacaoDaTransacao,dataContabil,dataHoraSituacao,IdInstrucao,idFimAFim,"
    "numeroControleSTR,cnpjIniciadorPagamento,participanteDoUsuarioPagador,participanteDoUsuarioRecebedor,tipoAgente,"
    "ISPBOrigemLancamento,nomeMensagemOrigem,tipoPrioridadePagamento,finalidadeDaTransacao"
)
PAYMENT_ID = "E99999004202701041200aaaaaaaaaaa"
RETURN_ID = "D99999010202701041300bbbbbbbbbbb"
TRANSFER_ID = "L00038166202701041400ccccccccccc"
STR_NUMBER = "STR20270104a0b1c2d3e"


def row(**cells):
    usual = {
        "participanteDireto": "99999010",
        "valor": "1234.50",
        "creditoOuDebito": "CRDT",
        "situacaoDaTransacao": "BOOK",
        "dataContabil": "2027-01-04",
        "dataHoraSituacao": "2027-01-04T12:00:00.250Z",
        "idFimAFim": PAYMENT_ID,
        "nomeMensagemOrigem": "PACS008",
    }
    return ",".join((usual | cells).get(name, "") for name in HEADER.split(","))


def zipped(*lines):
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        archive.writestr("extrato.csv", "".join(f"{line}\r\n" for line in lines))
    return file
