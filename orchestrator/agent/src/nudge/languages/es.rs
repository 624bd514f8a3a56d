use super::Language;

pub(super) const SPANISH: Language = Language {
    words: &[
        // Stems.
        (
            "probe",
            "busc busqu consult revis verific verifiqu compr(?:o|ue)b ejecut inspeccion examin investig
             investigu descarg descargu analiz analic abr le list explor mir averigu (?:re)?calcul reinici
             instal lanz",
        ),
        (
            "work",
            "cre escrib actualiz actualic edit corr(?:e|i)[gj] arregl modific añad agreg elimin borr guard
             aplic gener compil pr(?:o|ue)b (?:re)?intent us utiliz realiz hag hac envi enví carg obten
             cambi conv(?:e|ie)rt cancel",
        ),
        ("act", "{probe} {work}"),
        ("thing", "el la los las un una ese esa este esta esto eso cada otr[oa]"),
        ("will", "voy_a (?:déjame|déjeme|permíteme|permítame)(?:_que)? procedo_a paso_a procederé_a"),
        (
            "now",
            "ahora primero enseguida ya a_continuación de_nuevo otra_vez rápid\\w+ un_momento de_inmediato",
        ),
        (
            "speak",
            "saber explicar aclarar resumir decir contarte responder contestar ser estar suponer asumir
             dejar recordar tener_(?:en_cuenta|que_(?:rechazar|declinar|negar)) tenerlo esperar ayudar
             darte darle mostrarte admitir confesar insistir evitar mantener quedar pensar recomendar
             extrañar poner(?:te|le)",
        ),
    ],
    intent: &[
        r"\b{will} (?:(?:{act}[aei]r|ver|echar un|volver|empezar|proceder)\w*|\w+r(?:l[oa]s?| {thing})\b)",
        r"\b(?:l[oa]s?|primero|ahora) voy a \w|\b\w\w\w+[aei]ré {thing}\b",
        r"\b(?:vamos a|necesito|debo|tengo que|quiero) (?:primero |ahora )?(?:{probe}[aei]r|ver (?:qué|si|cómo)|echar un)",
        r"\b{now},? (?:vamos a|necesito|debo|tengo que|toca) {act}[aei]r",
        r"\b(?:{act}[aei]r|har|obtendr|echar|volver|empezar|comenzar)é\b",
        r"\bestoy {act}(?:ando|iendo|yendo)\b",
        r"^\w+(?:ando|iendo|yendo)\b.*(?:\.\.\.|\bahora(?: mismo)?[.!]?)$",
        r"(?:^|[,;] |\b(?:lo|la|los|las|te|que) ){probe}o\b.*\b{now}\b",
        r"\b{now}(?: mismo)?,? (?:(?:te|le|lo|la|los|las) )*(?:{act}o|vuelvo a|me pongo)\b",
        r"(?:^|, (?:que )?)(?:te )?(?:lo|la|los|las) {act}o\b",
        r"^(?:busco|consulto|reviso|compruebo|verifico)\b",
        r"(?:^|[,;] |\b{now} )(?:{probe}[ea]mos|veamos (?:qué|si)|echemos un)\b",
        r"\b(?:empiezo|comienzo|empecemos|comencemos) (?:por|{act}(?:ando|iendo|yendo))\b",
        r"\b(?:momento|segundo),? (?:por favor,? )?(?:mientras|que) \w",
        r"^(?:dame )?un (?:momento|segundo)(?:, por favor)?[.!]*$",
        r"\b(?:necesito|tengo que) (?:primero |ahora )?{work}[aei]r",
        r"^(?:ahora )?(?:paso|pasemos|sigo|continúo) (?:a|al|con)\b",
    ],
    talk: &[
        r"\b(?:no|nunca|jamás|tampoco) (?:(?:te|le|lo|la|los|las|me) )*\w+(?: a \w+)?",
        r"\b(?:{will}|vamos a) (?:intentar )?{speak}\w*",
        r"\b(?:te|le|os) (?:daré|diré|pondré|haré|dejaré|avisaré|llamaré|enviaré)\b|\b{speak}é\b",
        r"\bharé (?:todo )?lo (?:posible|que pueda|mejor)|\bpaso a paso\b",
        r"\b(?:intentaré|trataré de|procuraré|necesito|debo|tengo que) (?:{speak}|no\b)",
    ],
    not_now: &[
        r"(?:^|[,;] |\b(?:y|pero) )(?:si|cuando|en cuanto|una vez|tan pronto|después de que|apenas|en caso)\b",
        r"\bsi (?:me|lo (?:deseas|necesitas|prefieres)|quieres|quiere|deseas|desea|necesitas|prefieres|hace falta)\b",
        r"\b(?:cuando|en cuanto) (?:me|tú|usted|lo|tenga|quieras)\b|\bcon tu (?:permiso|confirmación)\b",
        r"\b(?:a partir de ahora|de ahora en adelante|en adelante|en el futuro|próxima vez|siempre|más tarde)\b",
        r"\b(?:lo que da|da como resultado|resultado es|obtenemos) [0-9]",
        r"\b(?:siguiente|próxim[oa]) (?:capítulo|sección|lección)",
        r"\b(?:aquí|porque|en este ejemplo|tono|breve|conciso|mis respuestas)\b",
        r"^{act}[ae] (?:el|la|los|las|tu|su)\b.* y ",
    ],
    request: &[
        r"\b(?:d[ií](?:ga)?me(?:lo)?|(?:av[ií]s|env[ií]|m[aá]nd|p[aá]s|ind[ií](?:c|qu)|conf[ií]rm|cu[eé]nt)[ae]me(?:l[oa])?)\b",
        r"\b(?:necesit\w+ que|házmelo saber|hazme saber|déjame saber|no dudes?)\b",
        r"(?:^|\bpor favor,? )(?:comparte|pega|adjunta|sube|proporciona|confirma|indica)\b",
    ],
    aside: &[
        r"^(?:esto|eso) (?:puede|podría|debería|tardará|llevará|nos|me)\b",
        r"^(?:así|luego|después|espera|espere|empecemos|comencemos|manos a la obra)\b",
    ],
    plan: &[
        r"\bmi plan(?: es)?(?: el siguiente)?[:.]?$",
        r"\b(?:lo que|pasos que) (?:voy a (?:hacer|seguir)|haré|seguiré)",
        r"\b(?:voy a hacer|haré) lo siguiente|\b(?:seguiré|voy a seguir) (?:estos|los siguientes) pasos",
    ],
    quotation: &[
        r"\b(?:traducción|español|ejemplos?|frases?|oraci\w+|borrador|mensaje|decir|dijo|escribió)\b.{0,30}:$",
    ],
    recital: &[
        r"\b(?:aquí (?:tienes|tiene|va)|te dejo) .*\b(?:borrador|correo|mensaje|carta|respuesta|poema|cuento)\b.*:$",
        r"^estimad[oa]",
    ],
    run: &[r"\b{will} ejecutar|\bejecutaré"],
    shows_subject: true,
};
